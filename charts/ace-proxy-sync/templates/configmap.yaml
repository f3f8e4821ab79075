{{- include "ace-proxy-sync.defaults" . -}}
{{- $fleet := include "ace-proxy-sync.fleet" . | fromYaml }}
{{- if and (eq .Values.side "management") $fleet.rancherCA }}
apiVersion: v1
kind: ConfigMap
{{ include "ace-proxy-sync.metadata" (dict "root" .) }}
data:
  ca.crt: {{ toJson $fleet.rancherCA }}
{{- end }}
