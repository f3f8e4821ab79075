# One sync for all clusters, in Rancher's own.
defaultNamespace: ace-proxy-sync
helm:
  releaseName: ace-proxy-sync
  chart: oci://registry.example.com/charts/ace-proxy-sync
  version: 0.2.0
  values:
    all: true
    image:
      repository: registry.example.com/ace-proxy
