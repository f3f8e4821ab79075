{{- include "ace-proxy.defaults" . -}}
{{- $dashboard := .Values.dashboard }}
{{- if $dashboard.enabled }}
{{- $name := printf "%s-dashboard" (include "ace-proxy.fullname" .) }}
{{- $namespace := $dashboard.namespace | default .Release.Namespace }}
{{- $labels := hasKey $dashboard "labels" | ternary $dashboard.labels (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
{{ include "ace-proxy.metadata" (dict "root" . "name" $name "namespace" $namespace "labels" $labels "annotations" $dashboard.annotations) }}
data:
  ace-proxy.json: |
    {{- .Files.Get "dashboards/ace-proxy.json" | nindent 4 }}
{{- end }}
