"""Real etcd and real gates on loopback, in front of mock servers that meter themselves."""
