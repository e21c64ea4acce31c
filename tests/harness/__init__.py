"""Real etcd members and replicas as processes on loopback, for tests and benchmarks."""
