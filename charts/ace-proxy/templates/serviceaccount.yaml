{{- include "ace-proxy.defaults" . -}}
{{- if .Values.serviceAccount.create }}
{{- $annotations := deepCopy .Values.serviceAccount.annotations }}
{{- if and (eq .Values.upstream.azure.identity "workload") .Values.upstream.azure.clientId }}
  {{- $_ := set $annotations "azure.workload.identity/client-id" .Values.upstream.azure.clientId }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "ace-proxy.metadata" (dict "root" . "name" (include "ace-proxy.serviceAccountName" .) "annotations" $annotations) }}
automountServiceAccountToken: false
{{- end }}
