# The form on Rancher's Apps page.
questions:
  - variable: side
    label: Side
    description: Choose management in the local cluster. downstream makes only an account, for a cluster that is reached directly.
    type: enum
    options: [management, downstream]
    default: management
    group: Clusters
  - variable: all
    label: Every cluster
    description: Serve every cluster, through Rancher's tunnel.
    type: boolean
    default: false
    show_if: side=management
    group: Clusters
  - variable: selector
    label: Cluster labels
    description: Only the clusters that match, such as env=prod.
    type: string
    show_if: side=management&&all=true
    group: Clusters
  - variable: clusterId
    label: Cluster id
    description: The one cluster to serve, such as c-m-abc123.
    type: string
    show_if: side=management&&all=false
    group: Clusters
  - variable: downstream.kubeconfigSecret
    label: Kubeconfig Secret
    description: A Secret in the release's namespace with that cluster's kubeconfig, under the key kubeconfig.
    type: string
    show_if: side=management&&all=false
    group: Clusters
  - variable: directory
    label: Mirror the directory
    description: Lets people sign in at your identity provider as their Rancher user.
    type: boolean
    default: true
    show_if: side=management
    group: Clusters

  - variable: image.repository
    label: Image repository
    description: If it names no registry, Rancher's default registry goes before it.
    type: string
    default: ace-proxy
    required: true
    show_if: side=management
    group: Pods

  - variable: podMonitor.enabled
    label: Scrape metrics
    description: Needs Rancher's monitoring, or another Prometheus Operator.
    type: boolean
    default: false
    show_if: side=management
    group: Monitoring
  - variable: prometheusRule.enabled
    label: Alerts
    type: boolean
    default: false
    show_if: podMonitor.enabled=true
    group: Monitoring
