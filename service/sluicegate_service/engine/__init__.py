"""Turns calls into committed decisions. Knows no gRPC and no etcd.

A call becomes jobs (`intake`, `acquiring`, `amending`). The `committer` decides them together in a
`draft`, on cached state, and answers them once the store has confirmed that state and taken the
writes. Jobs that keep colliding with other replicas take `turns`; those that may wait go to the
`waiting` room.
"""
