{{- include "ace-proxy.defaults" . -}}
{{- if .Values.prometheusRule.enabled }}
{{- $ours := printf "namespace=%q,job=\"%s-metrics\"" .Release.Namespace (include "ace-proxy.fullname" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "ace-proxy.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  groups:
    - name: ace-proxy
      rules:
        - alert: AceProxyDown
          expr: absent(ace_proxy_ready{ {{- $ours -}} } == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No ace-proxy replica is ready. A pod's /readyz says why.
        - alert: AceProxyCredentialRefused
          expr: ace_proxy_upstream_credential_refused{ {{- $ours -}} } == 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The apiserver refuses ace-proxy's own credential.
        - alert: AceProxyRightsMissing
          expr: ace_proxy_upstream_rights_missing{ {{- $ours -}} } > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: ace-proxy lacks a right in RBAC, and would turn callers away. The log names it.
        - alert: AceProxyLocksForbidden
          expr: ace_proxy_locks_forbidden{ {{- $ours -}} } == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: ace-proxy may not read its locks, so nobody gets in. If locks.required is false, a new lock stops nobody.
        - alert: AceProxySwitchedOff
          expr: min by (namespace, job) (ace_proxy_enabled{ {{- $ours -}} }) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: ACE is switched off, so ace-proxy answers every request with 503.
        # A replica that is not ready may not have loaded its tokens yet.
        - alert: AceProxyTokensVanished
          expr: >-
            max by (namespace, job) (
            ace_proxy_cache_objects{ {{- $ours -}} ,resource="clusterauthtokens"}
            and on (pod) ace_proxy_ready{ {{- $ours -}} } == 1
            ) == 0
            and max by (namespace, job) (
            max_over_time(ace_proxy_cache_objects{ {{- $ours -}} ,resource="clusterauthtokens"}[6h])
            ) > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Every token is gone from this cluster. Look at ACE's switch in Rancher, and run `ace-proxy doctor`.
        - alert: AceProxyIssuerDown
          expr: min by (namespace, job, issuer) (ace_proxy_jwt_issuer_up{ {{- $ours -}} }) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: ace-proxy cannot fetch the keys of {{ "{{ $labels.issuer }}" }}. A JWT that needs a new key gets 503.
        - alert: AceProxyDirectoryUnavailable
          expr: min by (namespace, job) (ace_proxy_directory_available{ {{- $ours -}} }) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: ace-proxy has no current directory, so people cannot sign in. `ace-proxy doctor` says why.
        - alert: AceProxyDirectoryOld
          expr: max by (namespace, job) (ace_proxy_directory_age_seconds{ {{- $ours -}} }) > 3 * 86400
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: sync has not confirmed the directory for 3 days. After 30, nobody can sign in.
        - alert: AceProxyCacheStale
          expr: ace_proxy_cache_age_seconds{ {{- $ours -}} } > 120 and on (pod) ace_proxy_enabled{ {{- $ours -}} } == 1
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: ace-proxy cannot confirm its tokens. Past limits.maxCacheAge it refuses them all.
        - alert: AceProxyReloadFailed
          expr: ace_proxy_last_reload_successful{ {{- $ours -}} } == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A change to {{ "{{ $labels.source }}" }} did not apply, and a new pod may not start. The log says why.
        - alert: AceProxyCertificateExpiring
          expr: ace_proxy_certificate_expiry_timestamp_seconds{ {{- $ours -}} } - time() < 7 * 86400
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: ace-proxy's {{ "{{ $labels.certificate }}" }} certificate expires within a week.
        - alert: AceProxyServerErrors
          expr: >-
            sum(rate(ace_proxy_requests_total{ {{- $ours -}} ,code=~"5.."}[5m]))
            / sum(rate(ace_proxy_requests_total{ {{- $ours -}} }[5m])) > 0.05
            and on () min(ace_proxy_enabled{ {{- $ours -}} }) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Over 5% of requests through ace-proxy end in a server error.
        - alert: AceProxyCrowded
          expr: sum by (limit) (increase(ace_proxy_shortages_total{ {{- $ours -}} }[10m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: ace-proxy keeps reaching limits.{{ "{{ $labels.limit }}" }}. The log names who holds the most.
        - alert: AceProxyAuditDropped
          expr: increase(ace_proxy_audit_dropped_total{ {{- $ours -}} }[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: ace-proxy dropped audit records, because their disk was full or their reader had stopped.
        - alert: AceProxyAuditStalled
          expr: ace_proxy_audit_stalled{ {{- $ours -}} } == 1
          labels: {severity: critical}
          annotations:
            summary: The audit log takes nothing, and ace-proxy serves requests without waiting for it.
        - alert: AceProxyRecordingsFilling
          expr: ace_proxy_recordings_kept_bytes{ {{- $ours -}} } / ace_proxy_recordings_limit_bytes{ {{- $ours -}} } > 0.5
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Recordings under recording.minAge fill over half of their room. At three quarters, sessions may be refused.
        - alert: AceProxyRecordingGaps
          expr: increase(ace_proxy_recording_gaps_total{ {{- $ours -}} }[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: ace-proxy could not record a session in full ({{ "{{ $labels.cause }}" }}). The log names it.
        - alert: AceProxyLocalTokenUsed
          expr: sum(increase(ace_proxy_local_token_uses_total{ {{- $ours -}} }[10m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A token from `ace-proxy token create` is in use. The log names the token and its user.
        - alert: AceProxyLocalTokenExpiring
          expr: min by (token) (ace_proxy_local_token_expiry_timestamp_seconds{ {{- $ours -}} }) - time() < 7 * 86400
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The break-glass token {{ "{{ $labels.token }}" }} expires within 7 days, or has expired. Make a new one, and revoke this one.
{{- end }}
