# Values that run the proxy on every control-plane node, with no pod network, Service or cluster DNS in its way.
# Point the FQDN at those nodes, or at a load balancer before them, on port 8443. The namespace must allow
# privileged pods, because the pods use the nodes' network.
fqdn: ace.example.com
kind: DaemonSet
hostNetwork: true
nodeSelector:
  node-role.kubernetes.io/control-plane: "true" # kubeadm gives this label an empty value.
tolerations:
  - operator: Exists
# The node's own apiserver, in place of the Service `kubernetes`. The certificates of RKE2 and K3s cover this address.
extraEnv:
  - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
  - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
