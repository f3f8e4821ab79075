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
{{- $caName := include "ace-proxy.caSecretName" . }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace $secretName }}
{{- $storedFor := dig "metadata" "annotations" "ace-proxy/issued-for" "" $stored }}
{{- if and $storedFor (not (lookup "v1" "Secret" .Release.Namespace $caName)) }}
  {{- fail (printf "the Secret %s is gone, and a new CA would break every kubeconfig. Restore it, or delete the Secret %s too to start again" $caName $secretName) }}
{{- end }}

{{- $ca := include "ace-proxy.ca" . | fromYaml }}
{{- $caData := dict "tls.crt" $ca.signer.crt "tls.key" $ca.signer.key }}
{{- $bundle := b64dec $ca.signer.crt }}
{{- with $ca.standby }}
  {{- $_ := merge $caData (dict "standby.crt" .crt "standby.key" .key) }}
  {{- $bundle = printf "%s\n%s" (trim $bundle) (b64dec .crt) }}
{{- end }}
{{- $caAnnotations := dict "helm.sh/resource-policy" "keep" "ace-proxy/generation" (int $ca.generation | toString) "ace-proxy/step" $ca.step }}

{{- /* The certificate is issued again only for new names, or by a new CA. */}}
{{- $issuedFor := list $names $ca.signer.crt | toJson | sha256sum }}
{{- $serving := $stored.data }}
{{- if ne $issuedFor $storedFor }}
  {{- $signer := buildCustomCert $ca.signer.crt $ca.signer.key }}
  {{- $made := genSignedCertWithKey "ace-proxy" $names.ips $names.dns 3650 $signer (genPrivateKey "ecdsa") }}
  {{- $serving = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
{{- $_ := set $serving "ca.crt" (b64enc $bundle) }}
apiVersion: v1
kind: Secret
{{ include "ace-proxy.metadata" (dict "root" . "name" $caName "annotations" $caAnnotations) }}
type: kubernetes.io/tls
data:
  {{- toYaml $caData | nindent 2 }}
---
apiVersion: v1
kind: Secret
{{ include "ace-proxy.metadata" (dict "root" . "name" $secretName "annotations" (dict "ace-proxy/issued-for" $issuedFor)) }}
type: kubernetes.io/tls
data:
  {{- toYaml $serving | nindent 2 }}
{{- end }}
