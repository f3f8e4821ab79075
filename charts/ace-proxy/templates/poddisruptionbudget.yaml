{{- include "ace-proxy.defaults" . -}}
{{- /* A drain evicts no pod of a DaemonSet. */}}
{{- if and .Values.podDisruptionBudget.enabled (eq (include "ace-proxy.kind" .) "Deployment") }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "ace-proxy.metadata" (dict "root" .) }}
spec:
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  # An unready pod serves nobody, so it must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "ace-proxy.proxySelector" . | nindent 6 }}
{{- end }}
