# ---- Live settings ----
# Running pods pick these up with no restart, once kubelet has refreshed their volume (about a minute).
# Most are the config file's own keys: see docs/reference/configuration.md. A value that names a file is a key
# of the Secret in `filesSecret`.

# The ACE switch. Off, the proxy is up and ready, installs nothing and answers 503.
enabled: true

# The name that users reach the proxy by: the FQDN in Rancher's ACE settings.
fqdn: ""

tls:
  # Further DNS names and IP addresses for a generated or cert-manager certificate.
  extraNames: []
  # A Job generates the certificate in the cluster, and keeps it across upgrades, unless one of the next two is set.
  # A kubernetes.io/tls Secret of yours. Its contents are live; naming another Secret restarts the pods.
  existingSecret: ""
  certManager:
    # For example {name: ace-proxy} or {name: corporate, kind: ClusterIssuer}.
    issuerRef: {}
    duration: 2160h
    # Also cover the Service's names and localhost. A public issuer refuses those.
    internalNames: true
  # Replaces the generated CA with an overlap: see docs/tasks/rotate-ca.md. Unset, the CA stays as it is.
  caRotation:
    # The number of the CA to move to. The first is 1.
    generation: 0
    # publish, sign and drop, one upgrade each.
    step: ""
  # "1.2" or "1.3". Empty: 1.2.
  minVersion: ""
  # A list, or one comma-separated string. Governs TLS 1.2 only.
  cipherSuites: []
  # none, optional or required.
  clientAuth: none
  # Who signs client certificates: PEM text (--set-file tls.clientCA=ca.crt), or a file.
  clientCA: ""
  clientCAFile: ""

proxyProtocol:
  # Networks of the load balancers that send a PROXY header, such as 10.0.0.0/24. These peers must send one,
  # and no other is believed: see docs/tasks/load-balancer.md.
  from: []

admin:
  tls:
    # none, optional (HTTP and HTTPS on one port) or required. Probes use plain HTTP in every mode.
    mode: none
    # Empty: the proxy's own certificate.
    certFile: ""
    keyFile: ""
    # With mode `required`, /metrics asks for a certificate from this CA: PEM text, or a file.
    clientCA: ""
    clientCAFile: ""

authentication:
  # The `jwt` list of a Kubernetes AuthenticationConfiguration. RBAC follows the extra keys that it maps.
  jwt: []
  # The issuers whose users are Rancher's: see docs/tasks/sign-in.md. One without audiences must be in `jwt` too. For example:
  #   - {url: https://login.example.com, provider: genericoidc, audiences: [ace-c-m-abc123]}
  rancherIssuers: []
  # Take a verified client certificate's CN as the user and each O as a group.
  clientCertificates: false
  # Let the apiserver judge bearer tokens that are neither Rancher's nor from an issuer above.
  passthrough: false
  # system:* users and groups that a credential may claim.
  allowReserved: []

refusals:
  # One line that ends every refusal, such as a runbook's address. Unauthenticated callers see it too.
  note: ""

upstream:
  # A file. Empty: this cluster, as the pod's service account.
  kubeconfig: ""
  # Empty: that file's current context.
  context: ""
  # Name callers as a front proxy, in place of impersonating them: see docs/tasks/front-proxy.md. Two files.
  # The chart then grants no impersonation.
  frontProxy:
    certFile: ""
    keyFile: ""
  # Patterns, such as "*_group://k8s-*". If there are any, the apiserver is told only of these groups.
  onlyGroups: []
  azure:
    # managed or workload; needs `kubeconfig` for the cluster's address and CA.
    # Moving to or from `workload` restarts the pods: Azure injects that identity when a pod is created.
    identity: ""
    clientId: ""
    resourceId: ""
    endpoint: ""

audit:
  enabled: false
  # 0 metadata, 1 plus headers, 2 plus request bodies, 3 plus response bodies.
  level: 0
  # "-" is stdout. A file goes under /var/log/ace-proxy: see `auditVolume`.
  path: "-"
  maxBodyBytes: 65536
  # native, or kubernetes for audit.k8s.io/v1 Events.
  format: native
  # The cluster's name in each record. Empty: its id in Rancher if Rancher or Fleet installs this chart, or else `fqdn`.
  cluster: ""

locks:
  # Let nobody in while RBAC keeps the locks from the proxy.
  required: true

# Each exec and attach as an asciicast 2 file, on `recordingVolume`.
recording:
  enabled: false
  # Also keep what is typed, passwords included.
  input: false
  # Refuse or end a session that cannot be recorded.
  required: true
  maxMiB: 4096
  # No recording is deleted to free space until it is this old.
  minAge: 7d

# Any key of the config file's `limits`, such as {requestsPerSecondPerUser: 50, maxCacheAge: 10m}.
limits: {}

# ---- Pods ----
# A change here replaces the pods, one at a time.

# Deployment, or DaemonSet for a pod on each node that `nodeSelector` and `tolerations` allow.
kind: Deployment
# A port on each pod's node that leads to the proxy. 0: none. The baseline and restricted Pod Security levels forbid one.
hostPort: 0
# Use the node's network, and its ports 8443 and 9090: see examples/control-plane.yaml. Those levels forbid this too.
hostNetwork: false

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

# Where the tokens are. Empty: the release's namespace. Rancher writes them to cattle-system.
tokenNamespace: ""

# An optional Secret of yours, whose keys appear as files beside the config file. Creating or changing it
# is live. Empty: the chart's full name with "-files", such as ace-proxy-files.
filesSecret: ""

log:
  # RUST_LOG syntax.
  level: info
  # text or json.
  format: json
# 0: one for each CPU that the pod may use, at most 8.
workers: 0

resources:
  requests:
    cpu: 100m
    memory: 128Mi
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

# Must exceed limits.shutdownDelay plus limits.drainTimeout.
terminationGracePeriodSeconds: 60
podLabels: {}
podAnnotations: {}
# Empty: the chart's own class, which has the highest priority that is not reserved for the system.
priorityClassName: ""
priorityClass:
  create: true
# Also let the pods run on control-plane nodes, so that they outlive the worker nodes.
tolerateControlPlane: true
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# Empty: replicas prefer different nodes.
affinity: {}
topologySpreadConstraints: []
# Entries for /etc/hosts, such as {ip: 10.0.0.5, hostnames: [login.example.com]}.
hostAliases: []

# The sources of the volumes `audit`, at /var/log/ace-proxy, and `ace-proxy-recordings`, at /var/lib/ace-proxy/recordings.
# An audit file and recording each need one that outlives the pods and that all replicas share, such as
# {persistentVolumeClaim: {claimName: recordings}} for a claim with ReadWriteMany.
auditVolume: {}
recordingVolume: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
extraContainers: []

# ---- Around the pods ----

nameOverride: ""
fullnameOverride: ""
# For the chart's objects and pods. No selector uses them.
commonLabels: {}
# Further objects to install. A map is taken as it is, and a string is a Helm template.
extraObjects: []

# This and podDisruptionBudget are for a Deployment.
replicaCount: 3

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  port: 443
  nodePort: null
  annotations: {}
  # `Local` keeps callers' addresses for the audit logs.
  externalTrafficPolicy: ""
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  # SingleStack, PreferDualStack or RequireDualStack. The pods listen on both families.
  ipFamilyPolicy: PreferDualStack
  # IPv4 and IPv6, in order. Empty: the cluster's.
  ipFamilies: []

serviceAccount:
  create: true
  name: ""
  annotations: {}

rbac:
  create: true
  # Also grant constrained impersonation, which the proxy uses wherever the apiserver has it. With false, the proxy
  # stays in the legacy mode and its extras keep their names: see docs/reference/authentication.md.
  constrainedImpersonation: true
  # Further extra keys that the proxy may impersonate, for callers who send them with --as.
  extraKeys: []
  # Go on granting impersonation beside upstream.frontProxy. Set it while you change mode: RBAC changes
  # at once, and the pods follow about a minute later.
  keepImpersonation: false

# Sends TLS connections for `fqdn` to the proxy, unopened.
route:
  enabled: false
  # TLSRoute (Gateway API), Ingress (ingress-nginx) or IngressRouteTCP (Traefik).
  kind: TLSRoute
  # Empty: the usual one for the kind.
  apiVersion: ""
  annotations: {}
  # For TLSRoute.
  parentRefs: []
  # For Ingress.
  ingressClassName: nginx
  # For IngressRouteTCP.
  entryPoints: [websecure]

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach the proxy, and its admin port. Empty: anyone.
  clients: []
  scrapers: []
  # NetworkPolicy egress rules: the apiserver, DNS and any issuers. Empty: no restriction.
  egress: []

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # The alerts select by the labels `job` and `namespace`, so keep those.
  relabelings: []
  metricRelabelings: []
  # Setting this scrapes over HTTPS. Empty with admin.tls.mode `required`: trust ca.crt of the certificate's Secret.
  tlsConfig: {}

prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap with a Grafana dashboard, for Grafana's sidecar to load.
dashboard:
  enabled: false
  # Empty: the release's namespace. Rancher's monitoring looks in cattle-dashboards.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# `ace-proxy webhook` on each control-plane node, in kube-api-auth's place. It uses the host's network, so
# its namespace cannot enforce the baseline or restricted Pod Security level. `enabled` above does not govern it.
webhook:
  enabled: false
  # Where the apiserver's webhook config points: "::1" on an IPv6-only cluster.
  host: 127.0.0.1
  port: 6440
  # An address for /healthz, /readyz and /metrics on the host's network. Empty: none.
  adminListen: ""
  priorityClassName: system-cluster-critical
  # Empty: nodes with the label node-role.kubernetes.io/control-plane.
  affinity: {}
  tolerations:
    - operator: Exists
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 1Gi
