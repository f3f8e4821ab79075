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

{{- $front := .Values.upstream.frontProxy | default dict }}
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

{{- $urls := list }}
{{- range .Values.authentication.jwt }}{{ $urls = append $urls .issuer.url }}{{ end }}
{{- range .Values.authentication.rancherIssuers }}
  {{- if not (has .url $urls) }}
    {{- fail (printf "authentication.rancherIssuers: %q is not the url of an issuer in authentication.jwt, or is listed twice" .url) }}
  {{- end }}
  {{- $urls = without $urls .url }}
{{- end }}

{{- if and .Values.route.enabled (not .Values.fqdn) }}
  {{- fail "route.enabled needs fqdn: passthrough routes by that name" }}
{{- end }}
{{- if and .Values.route.enabled (eq .Values.route.kind "TLSRoute") (not .Values.route.parentRefs) }}
  {{- fail "a TLSRoute needs route.parentRefs" }}
{{- end }}

{{- if and .Values.limits.burstPerUser (not .Values.limits.requestsPerSecondPerUser) }}
  {{- fail "limits.burstPerUser needs limits.requestsPerSecondPerUser" }}
{{- end }}
{{- if regexMatch "^(1s|1?[0-9]{1,3}ms)$" (.Values.limits.maxCacheAge | default "") }}
  {{- fail "limits.maxCacheAge must be at least 2s" }}
{{- end }}
{{- $shutdown := 0 }}
{{- $milliseconds := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 "d" 86400000 }}
{{- range regexFindAll "[0-9]+[a-z]+" (print (.Values.limits.shutdownDelay | default "5s") (.Values.limits.drainTimeout | default "20s")) -1 }}
  {{- $shutdown = add $shutdown (mul (regexFind "[0-9]+" . | atoi) (get $milliseconds (regexFind "[a-z]+" .))) }}
{{- end }}
{{- if ge $shutdown (mul .Values.terminationGracePeriodSeconds 1000) }}
  {{- fail "terminationGracePeriodSeconds must exceed limits.shutdownDelay plus limits.drainTimeout, or kubelet cuts the drain short" }}
{{- end }}
{{- end }}
