{{- include "ace-proxy.defaults" . -}}
{{- $names := include "ace-proxy.certificateNames" . | fromJson }}
{{- $secretName := include "ace-proxy.tlsSecretName" . }}

{{- if .Values.tls.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "ace-proxy.metadata" (dict "root" .) }}
spec:
  secretName: {{ quote $secretName }}
  duration: {{ quote .Values.tls.certManager.duration }}
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    size: 256
    rotationPolicy: Always
  {{- include "ace-proxy.present" (dict "dnsNames" $names.dns "ipAddresses" $names.ips "issuerRef" .Values.tls.certManager.issuerRef) | nindent 2 }}
{{- end }}
