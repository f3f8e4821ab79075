# The form on Rancher's Apps page.
questions:
  - variable: fqdn
    label: FQDN
    description: The name that users reach the proxy by. Give the cluster's Authorized Endpoint the same.
    type: string
    group: Endpoint
  - variable: enabled
    label: Serve requests
    description: Off, the proxy runs and answers 503.
    type: boolean
    default: true
    group: Endpoint
  - variable: service.type
    label: Service type
    type: enum
    options: [ClusterIP, NodePort, LoadBalancer]
    default: ClusterIP
    group: Endpoint
  - variable: tls.existingSecret
    label: Certificate Secret
    description: A kubernetes.io/tls Secret in the release's namespace. Leave it empty to have a certificate generated.
    type: string
    group: Endpoint

  - variable: image.repository
    label: Image repository
    description: If it names no registry, Rancher's default registry goes before it.
    type: string
    default: ace-proxy
    required: true
    group: Pods
  - variable: kind
    label: Run as
    type: enum
    options: [Deployment, DaemonSet]
    default: Deployment
    group: Pods
  - variable: replicaCount
    label: Replicas
    type: int
    default: 3
    min: 0
    show_if: kind=Deployment
    group: Pods
  - variable: hostPort
    label: Host port
    description: A port on each pod's node that leads to the proxy, or 0 for none.
    type: int
    default: 0
    min: 0
    max: 65535
    group: Pods

  - variable: audit.enabled
    label: Audit log
    description: A record of each request, on the pods' standard output.
    type: boolean
    default: false
    group: Audit
  - variable: audit.level
    label: Audit level
    description: 0 is metadata. 1 adds headers, 2 request bodies and 3 response bodies.
    type: int
    default: 0
    min: 0
    max: 3
    show_if: audit.enabled=true
    group: Audit

  - variable: serviceMonitor.enabled
    label: Scrape metrics
    description: Needs Rancher's monitoring, or another Prometheus Operator.
    type: boolean
    default: false
    group: Monitoring
  - variable: prometheusRule.enabled
    label: Alerts
    type: boolean
    default: false
    show_if: serviceMonitor.enabled=true
    group: Monitoring
  - variable: dashboard.enabled
    label: Grafana dashboard
    type: boolean
    default: false
    show_if: serviceMonitor.enabled=true
    group: Monitoring
  - variable: dashboard.namespace
    label: Dashboard namespace
    description: Rancher's monitoring looks in cattle-dashboards.
    type: string
    show_if: dashboard.enabled=true
    group: Monitoring
