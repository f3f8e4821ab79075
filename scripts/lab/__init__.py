"""A throwaway etcd, kube-apiserver and ace-proxy on loopback, for the demo and the benchmarks.

Make a `workspace`, then start a `cluster` and a `proxy` in it. The package needs only the standard library of
Python 3.9, which macOS ships.
"""
