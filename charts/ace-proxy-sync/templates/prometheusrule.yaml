{{- if and .Values.prometheusRule.enabled (eq .Values.side "management") }}
{{- $ours := printf "job=\"%s/%s\"" .Release.Namespace (include "ace-proxy-sync.fullname" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "ace-proxy-sync.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  groups:
    - name: ace-proxy-sync
      rules:
        - alert: AceProxySyncDown
          expr: absent(ace_proxy_ready{ {{- $ours -}} } == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Revocations are not reaching cluster {{ .Values.clusterId }}. The pod's /readyz says why.
        - alert: AceProxySyncLagging
          expr: min(ace_proxy_sync_lag_seconds{ {{- $ours -}} }) > 60
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A change for cluster {{ .Values.clusterId }} cannot be applied. The log says why.
{{- end }}
