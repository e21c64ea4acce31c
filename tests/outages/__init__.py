"""What a fleet does when etcd, the network or a clock fails."""
