{{- include "ace-proxy-sync.defaults" . -}}
{{- if and .Values.prometheusRule.enabled (eq .Values.side "management") }}
{{- $ours := printf "job=\"%s/%s\"" .Release.Namespace (include "ace-proxy-sync.fullname" .) }}
{{- $cluster := .Values.all | ternary "{{ $labels.cluster }}" .Values.clusterId }}
{{- $whom := .Values.all | ternary "any cluster" (printf "cluster %s" .Values.clusterId) }}
{{- /* A sync for one cluster has no such label on its series. Without it, Alertmanager takes two releases' alerts for one. */}}
{{- $clusterLabel := .Values.all | ternary "" (printf ", cluster: %q" .Values.clusterId) }}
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
          labels: {severity: critical{{ $clusterLabel }}}
          annotations:
            summary: Revocations are not reaching {{ $whom }}. The pod's /readyz says why.
        {{- if .Values.all }}
        - alert: AceProxySyncClusterUnreachable
          expr: max by (cluster) (ace_proxy_sync_cluster_ready{ {{- $ours -}} }) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Revocations are not reaching cluster {{ $cluster }}. `ace-proxy doctor --all` says why.
        {{- if .Values.probe.enabled }}
        # A replica for which the probe works is proof enough. Another one may be cut off itself.
        - alert: AceProxyEndpointFailing
          expr: >-
            max by (cluster, step) (ace_proxy_sync_endpoint_failed{ {{- $ours -}} })
            unless on (cluster) (
            ace_proxy_sync_endpoint_up{ {{- $ours -}} } == 1
            unless on (cluster, pod) ace_proxy_sync_endpoint_failed{ {{- $ours -}} }
            )
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The login to cluster {{ $cluster }} fails at the step {{ "{{ $labels.step }}" }}. `ace-proxy doctor --all --probe` says more.
        {{- end }}
        {{- end }}
        - alert: AceProxySyncLagging
          expr: min by (cluster) (ace_proxy_sync_lag_seconds{ {{- $ours -}} }) > 60
          for: 5m
          labels: {severity: warning{{ $clusterLabel }}}
          annotations:
            summary: A change for cluster {{ $cluster }} cannot be applied. The log says why.
        # Until a replica is ready, it may not have read the switch.
        - alert: AceProxySyncSwitchedOff
          expr: >-
            max by (cluster) (
            ace_proxy_sync_enabled{ {{- $ours -}} } and on (pod) ace_proxy_ready{ {{- $ours -}} } == 1
            ) == 0
            {{- if .Values.all }}
            and max by (cluster) (max_over_time(ace_proxy_sync_enabled{ {{- $ours -}} }[6h])) == 1
            {{- end }}
          for: 5m
          labels: {severity: warning{{ $clusterLabel }}}
          annotations:
            summary: ACE is switched off in Rancher for cluster {{ $cluster }}, so its tokens are not mirrored.
        - alert: AceProxySyncTokensSkipped
          expr: max by (cluster, reason) (ace_proxy_sync_tokens_skipped{ {{- $ours -}} }) > 0
          for: 15m
          labels: {severity: warning{{ $clusterLabel }}}
          annotations:
            summary: Tokens for cluster {{ $cluster }} are not mirrored ({{ "{{ $labels.reason }}" }}). The log names each, with its remedy.
        {{- if include "ace-proxy-sync.directory" . }}
        - alert: AceProxySyncDirectoryStale
          expr: >-
            max by (cluster) (ace_proxy_sync_directory_followed{ {{- $ours -}} }) == 0
            and max by (cluster) (ace_proxy_sync_enabled{ {{- $ours -}} }) == 1
          for: 10m
          labels: {severity: warning{{ $clusterLabel }}}
          annotations:
            summary: The directory of cluster {{ $cluster }} does not follow Rancher's roles and access modes. The log says why.
        {{- end }}
{{- end }}
