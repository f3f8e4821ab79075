{{- include "ace-proxy.defaults" . -}}
{{- /* The CA is made in the cluster, so that no manifest holds a key and every rendering is the same. */}}
{{- if not (or .Values.tls.certManager.issuerRef .Values.tls.existingSecret) }}
{{- include "ace-proxy.validateCA" . }}
{{- $name := printf "%s-ca" (include "ace-proxy.fullname" .) }}
{{- $metadata := include "ace-proxy.metadata" (dict "root" . "name" $name "annotations" (include "ace-proxy.hook" -1 | fromYaml)) }}
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
automountServiceAccountToken: false
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ $metadata }}
rules:
  # RBAC cannot narrow `create` to given names.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ list (include "ace-proxy.caSecretName" .) (include "ace-proxy.tlsSecretName" .) | toJson }}
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
---
{{- $pod := include "ace-proxy.certificatePod" . }}
{{- /* A Job's pod cannot be changed, so `kubectl apply` needs a new name for new values. */}}
{{- $jobName := printf "%s-%s" ($name | trunc 54 | trimSuffix "-") (sha256sum $pod | trunc 8) }}
apiVersion: batch/v1
kind: Job
{{ include "ace-proxy.metadata" (dict "root" . "name" $jobName "annotations" (include "ace-proxy.hook" 0 | fromYaml)) }}
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 300
  template:
    {{- $pod | nindent 4 }}
{{- end }}

{{- define "ace-proxy.certificatePod" -}}
{{- $names := include "ace-proxy.certificateNames" . | fromJson }}
{{- $own := include "ace-proxy.releaseLabels" . | fromYaml | merge (dict "app.kubernetes.io/component" "certificate") -}}
metadata:
  {{- /* A service mesh's sidecar would keep the Job from finishing, and is usually switched off by one of these. */}}
  labels:
    {{- merge $own .Values.podLabels .Values.commonLabels | toYaml | nindent 4 }}
  annotations:
    {{- toYaml .Values.podAnnotations | nindent 4 }}
spec:
  serviceAccountName: {{ printf "%s-ca" (include "ace-proxy.fullname" .) | quote }}
  automountServiceAccountToken: true
  enableServiceLinks: false
  restartPolicy: Never
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- include "ace-proxy.placement" . | nindent 2 }}
  containers:
    - name: certificate
      image: {{ include "ace-proxy.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        - certificate
        - --namespace={{ .Release.Namespace }}
        - {{ include "ace-proxy.caSecretName" . | printf "--ca-secret=%s" | toJson }}
        - {{ include "ace-proxy.tlsSecretName" . | printf "--tls-secret=%s" | toJson }}
        {{- range concat $names.dns $names.ips }}
        - {{ printf "--name=%s" . | toJson }}
        {{- end }}
        {{- with .Values.tls.caRotation.step }}
        - --generation={{ int $.Values.tls.caRotation.generation }}
        - --step={{ . }}
        {{- end }}
      {{- with .Values.extraEnv }}
      env:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        {{- toYaml .Values.securityContext | nindent 8 }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: "1", memory: 128Mi}
{{- end }}
