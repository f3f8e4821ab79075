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

{{- else if not .Values.tls.existingSecret }}
{{- /* Users' kubeconfigs hold the CA, so it is made once. The certificate is issued again only for new names. */}}
{{- $caName := printf "%s-ca" (include "ace-proxy.fullname" .) }}
{{- $ca := (lookup "v1" "Secret" .Release.Namespace $caName).data }}
{{- if not $ca }}
  {{- $made := genCAWithKey "ace-proxy CA" 3650 (genPrivateKey "ecdsa") }}
  {{- $ca = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}

{{- $issuedFor := list $names (get $ca "tls.crt") | toJson | sha256sum }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace $secretName }}
{{- $serving := $stored.data }}
{{- if ne $issuedFor (dig "metadata" "annotations" "ace-proxy/issued-for" "" $stored) }}
  {{- $signer := buildCustomCert (get $ca "tls.crt") (get $ca "tls.key") }}
  {{- $made := genSignedCertWithKey "ace-proxy" $names.ips $names.dns 3650 $signer (genPrivateKey "ecdsa") }}
  {{- $serving = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) "ca.crt" (get $ca "tls.crt") }}
{{- end }}
apiVersion: v1
kind: Secret
{{ include "ace-proxy.metadata" (dict "root" . "name" $caName "annotations" (dict "helm.sh/resource-policy" "keep")) }}
type: kubernetes.io/tls
data:
  {{- toYaml $ca | nindent 2 }}
---
apiVersion: v1
kind: Secret
{{ include "ace-proxy.metadata" (dict "root" . "name" $secretName "annotations" (dict "ace-proxy/issued-for" $issuedFor)) }}
type: kubernetes.io/tls
data:
  {{- toYaml $serving | nindent 2 }}
{{- end }}
