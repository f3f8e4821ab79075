side: management
clusterId: ""
always: false
tokenNamespace: cattle-system
downstream:
  kubeconfigSecret: ""
  kubeconfigKey: kubeconfig
  context: ""
serviceAccount:
  create: true
  name: ""
  annotations: {}
  tokenSecret: true
rbac:
  create: true
nameOverride: ""
fullnameOverride: ""
image:
  repository: ace-proxy
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
replicaCount: 1
log:
  level: info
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
prometheusRule:
  enabled: false
  labels: {}
