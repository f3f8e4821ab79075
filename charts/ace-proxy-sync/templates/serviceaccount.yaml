{{- include "ace-proxy-sync.defaults" . -}}
{{- $account := include "ace-proxy-sync.serviceAccountName" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "ace-proxy-sync.metadata" (dict "root" . "name" $account "annotations" .Values.serviceAccount.annotations) }}
automountServiceAccountToken: false
{{- end }}
{{- if and (eq .Values.side "downstream") .Values.serviceAccount.tokenSecret }}
---
apiVersion: v1
kind: Secret
{{ include "ace-proxy-sync.metadata" (dict "root" . "annotations" (dict "kubernetes.io/service-account.name" $account)) }}
type: kubernetes.io/service-account-token
{{- end }}
