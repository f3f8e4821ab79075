enabled: true
fqdn: ""
tls:
  extraNames: []
  existingSecret: ""
  certManager:
    issuerRef: {}
    duration: 2160h
    internalNames: true
  minVersion: ""
  cipherSuites: []
  clientAuth: none
  clientCA: ""
  clientCAFile: ""
admin:
  tls:
    mode: none
    certFile: ""
    keyFile: ""
    clientCA: ""
    clientCAFile: ""
authentication:
  jwt: []
  clientCertificates: false
  passthrough: false
  allowReserved: []
upstream:
  kubeconfig: ""
  context: ""
  azure:
    identity: ""
    clientId: ""
    resourceId: ""
    endpoint: ""
audit:
  enabled: false
  level: 0
  path: "-"
  maxBodyBytes: 65536
limits: {}
image:
  repository: ace-proxy
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
tokenNamespace: ""
filesSecret: ""
log:
  level: info
  format: json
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
terminationGracePeriodSeconds: 60
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints: []
auditVolume: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
extraContainers: []
nameOverride: ""
fullnameOverride: ""
replicaCount: 3
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
service:
  type: ClusterIP
  port: 443
  nodePort: null
  annotations: {}
  externalTrafficPolicy: ""
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  create: true
  extraKeys: []
route:
  enabled: false
  kind: TLSRoute
  apiVersion: ""
  annotations: {}
  parentRefs: []
  ingressClassName: nginx
  entryPoints: [websecure]
networkPolicy:
  enabled: false
  clients: []
  scrapers: []
  egress: []
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}
webhook:
  enabled: false
  port: 6440
  adminListen: ""
  priorityClassName: system-cluster-critical
  affinity: {}
  tolerations:
    - operator: Exists
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 1Gi
