"""The etcd store, on aetcd's generated stubs and channels of our own."""
