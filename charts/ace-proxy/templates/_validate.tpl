{{/* Rules between values, which the schema could only report obscurely. Running pods would keep their last good
     config, so without these the mistake would show only when a pod next starts. */}}
{{- define "ace-proxy.validate" -}}
{{- $tls := .Values.tls }}
{{- $admin := .Values.admin.tls }}
{{- $azure := .Values.upstream.azure }}

{{- if and $tls.existingSecret $tls.certManager.issuerRef }}
  {{- fail "set tls.existingSecret or tls.certManager.issuerRef, not both" }}
{{- end }}
{{- if and $tls.certManager.issuerRef (not (or $tls.certManager.internalNames .Values.fqdn $tls.extraNames)) }}
  {{- fail "the certificate would cover no name: set fqdn, or tls.certManager.internalNames" }}
{{- end }}
{{- range $path, $section := dict "tls" $tls "admin.tls" $admin }}
  {{- if and $section.clientCA $section.clientCAFile }}
    {{- fail (printf "set %s.clientCA or %s.clientCAFile, not both" $path $path) }}
  {{- end }}
  {{- if contains "PRIVATE KEY" $section.clientCA }}
    {{- fail (printf "%s.clientCA holds a private key: give the CA's certificate alone" $path) }}
  {{- end }}
  {{- if and $section.clientCA (not (regexMatch "\\n-----END CERTIFICATE-----" $section.clientCA)) }}
    {{- fail (printf "%s.clientCA is cut short, or has lost its line breaks: try --set-file" $path) }}
  {{- end }}
{{- end }}
{{- if and (ne $tls.clientAuth "none") (not (or $tls.clientCA $tls.clientCAFile)) }}
  {{- fail (printf "tls.clientAuth is %s, which needs tls.clientCA or tls.clientCAFile" $tls.clientAuth) }}
{{- end }}
{{- if and .Values.authentication.clientCertificates (eq $tls.clientAuth "none") }}
  {{- fail "authentication.clientCertificates needs tls.clientAuth to be optional or required" }}
{{- end }}
{{- if ne (empty $admin.certFile) (empty $admin.keyFile) }}
  {{- fail "set admin.tls.certFile and admin.tls.keyFile together" }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled (eq $admin.mode "required") (or $admin.clientCA $admin.clientCAFile) (not .Values.serviceMonitor.tlsConfig) }}
  {{- fail "/metrics will ask for a client certificate: give Prometheus one in serviceMonitor.tlsConfig" }}
{{- end }}

{{- $front := .Values.upstream.frontProxy }}
{{- if ne (empty $front.certFile) (empty $front.keyFile) }}
  {{- fail "set upstream.frontProxy.certFile and upstream.frontProxy.keyFile together" }}
{{- end }}
{{- if and $azure.identity (not .Values.upstream.kubeconfig) }}
  {{- fail "upstream.azure needs upstream.kubeconfig, for the cluster's address and CA" }}
{{- end }}
{{- if and (not $azure.identity) (or $azure.clientId $azure.resourceId $azure.endpoint) }}
  {{- fail "set upstream.azure.identity to managed or workload" }}
{{- end }}
{{- if and $azure.resourceId (or $azure.clientId (eq $azure.identity "workload")) }}
  {{- fail "upstream.azure.resourceId is for a managed identity with no clientId" }}
{{- end }}

{{- if and .Values.route.enabled (not .Values.fqdn) }}
  {{- fail "route.enabled needs fqdn: passthrough routes by that name" }}
{{- end }}
{{- if and .Values.route.enabled (eq .Values.route.kind "TLSRoute") (not .Values.route.parentRefs) }}
  {{- fail "a TLSRoute needs route.parentRefs" }}
{{- end }}

{{- $rotation := $tls.caRotation }}
{{- if ne (empty $rotation.generation) (empty $rotation.step) }}
  {{- fail "set tls.caRotation.generation and tls.caRotation.step together" }}
{{- end }}
{{- if and (eq (int $rotation.generation) 1) (ne $rotation.step "drop") }}
  {{- fail "the first CA is generation 1: to rotate it, set tls.caRotation.generation to 2" }}
{{- end }}

{{- if gt (.Values.refusals.note | default "" | trim | len) 300 }}
  {{- fail "refusals.note must be at most 300 bytes" }}
{{- end }}

{{- if and .Values.hostNetwork .Values.hostPort }}
  {{- fail "with hostNetwork the proxy listens on the node's port 8443, so leave hostPort at 0" }}
{{- end }}
{{- if .Values.webhook.enabled }}
  {{- $ports := list (int .Values.webhook.port) (regexFind "[0-9]*$" .Values.webhook.adminListen | int) (int .Values.hostPort) | compact }}
  {{- if ne (len $ports) (len (uniq $ports)) }}
    {{- fail "webhook.port, webhook.adminListen and hostPort are all on the node, so their ports must differ" }}
  {{- end }}
{{- end }}

{{- if and .Values.audit.enabled (ne (.Values.audit.path | default "-") "-") }}
  {{- include "ace-proxy.validateAuditPath" . }}
{{- end }}
{{- if .Values.recording.enabled }}
  {{- include "ace-proxy.validateRecordingVolume" . }}
{{- end }}
{{- include "ace-proxy.validateFilesSecret" . }}
{{- include "ace-proxy.validateCiphers" . }}
{{- include "ace-proxy.validateIssuers" . }}
{{- include "ace-proxy.validateLimits" . }}
{{- end }}
