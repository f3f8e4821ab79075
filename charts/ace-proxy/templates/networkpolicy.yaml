{{- include "ace-proxy.defaults" . -}}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "ace-proxy.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels:
      {{- include "ace-proxy.proxySelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $port, $peers := dict "https" .Values.networkPolicy.clients "admin" .Values.networkPolicy.scrapers }}
    - ports:
        - port: {{ $port }}
      {{- with $peers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  # One empty rule allows everything, also in a namespace that denies egress by default.
  egress:
    {{- .Values.networkPolicy.egress | default (list dict) | toYaml | nindent 4 }}
{{- end }}
