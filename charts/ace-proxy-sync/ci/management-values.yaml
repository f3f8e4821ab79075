clusterId: c-m-abc123
downstream:
  kubeconfigSecret: c-m-abc123
podMonitor:
  enabled: true
prometheusRule:
  enabled: true
