# Install this chart twice for each cluster: see docs/sync.md.
#   downstream: in the cluster that gets the tokens. Only an account and its rights; no pod.
#   management: in Rancher's own cluster. Runs `ace-proxy sync`.
side: management

# The downstream cluster's id in Rancher, such as c-m-abc123. The management side needs it.
clusterId: ""

# Mirror whatever the cluster's ACE switch says. For hosted clusters, where Rancher refuses ACE.
always: false

# Where the tokens go in the downstream cluster. Give both sides the same.
tokenNamespace: cattle-system

downstream:
  # The management side needs it: a Secret in the release's namespace with the downstream cluster's
  # kubeconfig. Its contents are live, and its other keys appear as files beside the kubeconfig.
  kubeconfigSecret: ""
  kubeconfigKey: kubeconfig
  # Empty: the kubeconfig's current context.
  context: ""

serviceAccount:
  create: true
  name: ""
  annotations: {}
  # On the downstream side, a Secret with a token for the account that lasts until it is deleted.
  tokenSecret: true

rbac:
  create: true

nameOverride: ""
fullnameOverride: ""

# ---- Pods, on the management side ----

image:
  repository: ace-proxy
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Copies are safe beside each other, and elect no leader.
replicaCount: 1

log:
  # RUST_LOG syntax.
  level: info
  # text or json.
  format: json

resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 1Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints: []

extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podMonitor:
  enabled: false
  labels: {}
  interval: 30s

# Its alerts select the series that `podMonitor` scrapes.
prometheusRule:
  enabled: false
  labels: {}
