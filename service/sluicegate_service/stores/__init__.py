"""etcd and SQLite behind one interface. Stores know no policy and decide nothing."""
