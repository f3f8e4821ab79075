"""A throwaway etcd, kube-apiserver and ace-proxy on loopback, for the demo and the benchmarks."""
