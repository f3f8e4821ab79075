# For every cluster, install this chart once, in Rancher's own cluster, with `all: true`: see docs/tasks/sync.md.
#   management: in Rancher's own cluster. Runs `ace-proxy sync`.
#   downstream: only for a cluster that is reached by a kubeconfig of its own. An account and its RBAC; no pod.
side: management

# Serve every cluster, through Rancher's tunnel. The management side needs this, or else `clusterId`.
all: false
# With `all`: only the clusters whose labels match, as for kubectl. For example "env=prod,region!=eu".
selector: ""

# With `all`: log in to each cluster through the address and CA that its users are given. See docs/tasks/monitoring.md.
probe:
  enabled: true
  interval: 1m

# How `all` reaches the clusters.
fleet:
  # The namespaces in which Rancher keeps its clusters' kubeconfigs: their Fleet workspaces. Each must exist.
  # The pod may get any Secret there.
  workspaces: [fleet-default]
  # For fewer permissions: a Secret in the release's namespace with one Rancher API key, under the key `token`.
  # `workspaces` is then unused.
  apiKeySecret: ""
  # A Secret in the release's namespace with a kubeconfig under each cluster id that is to be reached directly.
  # Its contents are live.
  kubeconfigsSecret: ""
  # Let those kubeconfigs run credential plugins. Whoever writes one can then run any program in the pod.
  allowKubeconfigPlugins: false
  # Empty: from Rancher's Settings.
  rancherUrl: ""
  # The CA of that URL, as PEM. Empty: the image's trust store.
  rancherCA: ""

# To serve one cluster alone: its id in Rancher, such as c-m-abc123.
clusterId: ""

# Mirror whatever the ACE switch says. For hosted clusters, where Rancher refuses ACE.
# The label or annotation ace-proxy/always=true on a Cluster does the same for that one.
always: false

# Mirror the directory by which people sign in as their Rancher user: see docs/tasks/sign-in.md.
directory: true

# Where the tokens go in the downstream cluster. Give both sides the same.
tokenNamespace: cattle-system

downstream:
  # Needed with `clusterId`: a Secret in the release's namespace with the downstream cluster's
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
# For the chart's objects and pods. No selector uses them.
commonLabels: {}
# Further objects to install. A map is taken as it is, and a string is a Helm template.
extraObjects: []

# ---- Pods, on the management side ----

image:
  repository: ace-proxy
  # Empty: the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

global:
  cattle:
    # Rancher's Apps page sets this. It goes before an image.repository that names no registry.
    systemDefaultRegistry: ""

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
# Entries for /etc/hosts, such as {ip: 10.0.0.5, hostnames: [rancher.example.com]}.
hostAliases: []

extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # The alerts select by the label `job`, so keep that.
  relabelings: []
  metricRelabelings: []

# Its alerts select the series that `podMonitor` scrapes.
prometheusRule:
  enabled: false
  labels: {}
