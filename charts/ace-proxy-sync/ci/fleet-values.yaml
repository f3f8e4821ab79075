all: true
selector: env=prod
podMonitor:
  enabled: true
prometheusRule:
  enabled: true
