# The proxy, on each downstream cluster.
defaultNamespace: cattle-system
helm:
  releaseName: ace-proxy
  chart: oci://registry.example.com/charts/ace-proxy
  version: 0.2.0
  values:
    # The cluster that Rancher shows as "prod" gets prod.ace.example.com.
    fqdn: ${ get .ClusterLabels "management.cattle.io/cluster-display-name" }.ace.example.com
    image:
      repository: registry.example.com/ace-proxy
    service:
      type: LoadBalancer
      externalTrafficPolicy: Local
    audit:
      enabled: true

targetCustomizations:
  # A cluster with the label ace-proxy/fqdn gets that name.
  - name: own-fqdn
    clusterSelector:
      matchExpressions:
        - key: ace-proxy/fqdn
          operator: Exists
    helm:
      values:
        fqdn: ${ get .ClusterLabels "ace-proxy/fqdn" }
