{{- include "ace-proxy.defaults" . -}}
{{- if .Values.serviceMonitor.enabled }}
{{- $tlsConfig := .Values.serviceMonitor.tlsConfig }}
{{- if and (not $tlsConfig) (eq .Values.admin.tls.mode "required") }}
  {{- $serverName := .Values.fqdn | default (printf "%s.%s.svc" (include "ace-proxy.fullname" .) .Release.Namespace) }}
  {{- $tlsConfig = dict "serverName" $serverName "ca" (dict "secret" (dict "name" (include "ace-proxy.tlsSecretName" .) "key" "ca.crt")) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "ace-proxy.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "ace-proxy.releaseLabels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: admin
      path: /metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
      {{- with include "ace-proxy.present" (pick .Values.serviceMonitor "relabelings" "metricRelabelings") }}
      {{- . | nindent 6 }}
      {{- end }}
      {{- with $tlsConfig }}
      scheme: https
      tlsConfig:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
