{{- if and .Values.prometheusRule.enabled (eq .Values.side "management") }}
{{- $ours := printf "job=\"%s/%s\"" .Release.Namespace (include "ace-proxy-sync.fullname" .) }}
{{- $cluster := .Values.all | default false | ternary "{{ $labels.cluster }}" .Values.clusterId }}
{{- $whom := .Values.all | default false | ternary "any cluster" (printf "cluster %s" .Values.clusterId) }}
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
            summary: Revocations are not reaching {{ $whom }}. The pod's /readyz says why.
        {{- if .Values.all }}
        - alert: AceProxySyncClusterUnreachable
          expr: max by (cluster) (ace_proxy_sync_cluster_ready{ {{- $ours -}} }) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Revocations are not reaching cluster {{ $cluster }}. `ace-proxy doctor --all` says why.
        {{- end }}
        - alert: AceProxySyncLagging
          expr: min by (cluster) (ace_proxy_sync_lag_seconds{ {{- $ours -}} }) > 60
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A change for cluster {{ $cluster }} cannot be applied. The log says why.
{{- end }}
