{{- define "ace-proxy.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{/* Short enough that the longest suffix still fits in 63 characters. */}}
{{- define "ace-proxy.fullname" -}}
{{- $name := include "ace-proxy.name" . }}
{{- $usual := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $usual | trunc 55 | trimSuffix "-" }}
{{- end }}

{{/* For cluster-scoped objects, which releases in different namespaces must not share. */}}
{{- define "ace-proxy.clusterName" -}}
{{ include "ace-proxy.fullname" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "ace-proxy.tokenNamespace" -}}
{{ .Values.tokenNamespace | default .Release.Namespace }}
{{- end }}

{{- define "ace-proxy.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (include "ace-proxy.fullname" .) }}
{{- end }}

{{- define "ace-proxy.tlsSecretName" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "ace-proxy.fullname" .)) }}
{{- end }}

{{- define "ace-proxy.filesSecretName" -}}
{{ .Values.filesSecret | default (printf "%s-files" (include "ace-proxy.fullname" .)) }}
{{- end }}

{{- define "ace-proxy.kind" -}}
{{ .Values.kind | default "Deployment" }}
{{- end }}

{{/* Rancher's registry goes only before a repository that names none of its own. */}}
{{- define "ace-proxy.image" -}}
{{- $image := .Values.image }}
{{- $registry := dig "cattle" "systemDefaultRegistry" "" (.Values.global | default dict) }}
{{- if and $registry (not (regexMatch "^(localhost|[^/]*[.:][^/]*)/" $image.repository)) }}
  {{- trimSuffix "/" $registry }}/
{{- end }}
{{- $image.repository }}{{ with $image.digest }}@{{ . }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{- define "ace-proxy.releaseLabels" -}}
app.kubernetes.io/name: {{ include "ace-proxy.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ace-proxy.proxySelector" -}}
{{ include "ace-proxy.releaseLabels" . }}
app.kubernetes.io/component: proxy
{{- end }}

{{- define "ace-proxy.webhookSelector" -}}
{{ include "ace-proxy.releaseLabels" . }}
app.kubernetes.io/component: webhook
{{- end }}

{{- define "ace-proxy.labels" -}}
{{ include "ace-proxy.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end }}

{{/* Takes `root`, and optionally `name`, `namespace` (nil for none), `labels` and `annotations`. */}}
{{- define "ace-proxy.metadata" -}}
metadata:
  name: {{ .name | default (include "ace-proxy.fullname" .root) | quote }}
  {{- with hasKey . "namespace" | ternary .namespace .root.Release.Namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- merge (include "ace-proxy.labels" .root | fromYaml) (.labels | default dict) (.root.Values.commonLabels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The map's entries that are not empty, as YAML. */}}
{{- define "ace-proxy.present" -}}
{{- $present := dict }}
{{- range $key, $value := . }}
  {{- if $value }}{{ $_ := set $present $key $value }}{{ end }}
{{- end }}
{{- if $present }}{{ toYaml $present }}{{ end }}
{{- end }}

{{- define "ace-proxy.env" -}}
- name: RUST_LOG
  value: {{ toJson .Values.log.level }}
- name: ACE_PROXY_LOG_FORMAT
  value: {{ toJson .Values.log.format }}
{{- end }}

{{- define "ace-proxy.volumeMounts" -}}
- name: config
  mountPath: /etc/ace-proxy
  readOnly: true
- name: audit
  mountPath: /var/log/ace-proxy
- name: ace-proxy-recordings
  mountPath: /var/lib/ace-proxy/recordings
{{- end }}

{{/* What the certificate covers, as JSON: {dns: [], ips: []}. */}}
{{- define "ace-proxy.certificateNames" -}}
{{- $names := prepend .Values.tls.extraNames .Values.fqdn }}
{{- if or (not .Values.tls.certManager.issuerRef) .Values.tls.certManager.internalNames }}
  {{- $service := printf "%s.%s" (include "ace-proxy.fullname" .) .Release.Namespace }}
  {{- $names = concat $names (list $service (printf "%s.svc" $service) "localhost" "127.0.0.1") }}
{{- end }}
{{- $dns := list }}
{{- $ips := list }}
{{- range $names | compact | uniq }}
  {{- if regexMatch "^[0-9.]+$|:" . }}{{ $ips = append $ips . }}{{ else }}{{ $dns = append $dns . }}{{ end }}
{{- end }}
{{- dict "dns" $dns "ips" $ips | toJson }}
{{- end }}

{{/* Whether nobody is to get in while the locks cannot be read. Only an explicit false switches that off. */}}
{{- define "ace-proxy.locksRequired" -}}
{{- ne (toString .Values.locks.required) "false" }}
{{- end }}

{{/* The pods' priority class, or nothing. */}}
{{- define "ace-proxy.priorityClassName" -}}
{{- .Values.priorityClassName | default (.Values.priorityClass.create | ternary (include "ace-proxy.clusterName" . | replace ":" ".") "") }}
{{- end }}

{{/* The fields of a pod's spec that the proxy and the certificate's Job share. */}}
{{- define "ace-proxy.placement" -}}
{{- $tolerations := .Values.tolerations }}
{{- if .Values.tolerateControlPlane }}
  {{- range list "node-role.kubernetes.io/control-plane" "node-role.kubernetes.io/etcd" "CriticalAddonsOnly" }}
    {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
  {{- end }}
{{- end }}
{{- include "ace-proxy.present" (pick .Values "imagePullSecrets" "nodeSelector" "hostNetwork" | merge (dict "tolerations" $tolerations)) }}
{{- end }}
