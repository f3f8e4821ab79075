{{- define "ace-proxy-sync.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{- define "ace-proxy-sync.fullname" -}}
{{- $name := include "ace-proxy-sync.name" . }}
{{- $usual := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $usual | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ace-proxy-sync.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (include "ace-proxy-sync.fullname" .) }}
{{- end }}

{{/* Rancher's registry goes only before a repository that names none of its own. */}}
{{- define "ace-proxy-sync.image" -}}
{{- $image := .Values.image }}
{{- $registry := dig "cattle" "systemDefaultRegistry" "" (.Values.global | default dict) }}
{{- if and $registry (not (regexMatch "^(localhost|[^/]*[.:][^/]*)/" $image.repository)) }}
  {{- trimSuffix "/" $registry }}/
{{- end }}
{{- $image.repository }}{{ with $image.digest }}@{{ . }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{- define "ace-proxy-sync.selector" -}}
app.kubernetes.io/name: {{ include "ace-proxy-sync.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ace-proxy-sync.labels" -}}
{{ include "ace-proxy-sync.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end }}

{{/* Takes `root`, and optionally `name`, `namespace` (nil for none), `labels` and `annotations`. */}}
{{- define "ace-proxy-sync.metadata" -}}
metadata:
  name: {{ .name | default (include "ace-proxy-sync.fullname" .root) | quote }}
  {{- with hasKey . "namespace" | ternary .namespace .root.Release.Namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- merge (include "ace-proxy-sync.labels" .root | fromYaml) (.labels | default dict) (.root.Values.commonLabels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* A binding, and then its role, whose rules follow. Takes `root` and `namespace` (nil for the whole cluster). */}}
{{- define "ace-proxy-sync.boundRole" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s:%s" (include "ace-proxy-sync.fullname" .root) .root.Release.Namespace }}
{{- $metadata := include "ace-proxy-sync.metadata" (dict "root" .root "name" $name "namespace" .namespace) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "ace-proxy-sync.serviceAccountName" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
{{- end }}

{{/* `fleet`, or nothing without `all`. */}}
{{- define "ace-proxy-sync.fleet" -}}
{{- if .Values.all }}{{ toYaml .Values.fleet }}{{ end }}
{{- end }}

{{/* Not empty if the directory is mirrored. */}}
{{- define "ace-proxy-sync.directory" -}}
{{- if ne (toString .Values.directory) "false" }}true{{ end }}
{{- end }}

{{/* What tells this release from any other in the clusters that it serves. */}}
{{- define "ace-proxy-sync.installation" -}}
{{- $whole := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- printf "%s-%s" (.Release.Name | replace "." "-" | trunc 54 | trimSuffix "-") (sha256sum $whole | trunc 8) }}
{{- end }}
