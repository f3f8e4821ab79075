{{- include "ace-proxy-sync.defaults" . -}}
{{- if and .Values.podMonitor.enabled (eq .Values.side "management") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "ace-proxy-sync.metadata" (dict "root" . "labels" .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "ace-proxy-sync.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      path: /metrics
      interval: {{ quote .Values.podMonitor.interval }}
      {{- range $key, $value := pick .Values.podMonitor "relabelings" "metricRelabelings" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
