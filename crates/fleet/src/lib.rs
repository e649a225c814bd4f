//! A pool on etcd.
