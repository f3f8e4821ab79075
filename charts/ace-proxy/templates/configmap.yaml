{{- include "ace-proxy.defaults" . -}}
{{- include "ace-proxy.validate" . }}

{{- /* The config and the files that it names share one ConfigMap, so that pods see them change together. */}}
{{- $files := dict }}

{{- $tls := pick .Values.tls "cipherSuites" "clientAuth" "clientCAFile" }}
{{- $_ := merge $tls (dict "certFile" "tls.crt" "keyFile" "tls.key" "minVersion" (.Values.tls.minVersion | default "" | toString)) }}
{{- with .Values.tls.clientCA }}
  {{- $_ := set $files "chart-client-ca.crt" . }}
  {{- $_ := set $tls "clientCAFile" "chart-client-ca.crt" }}
{{- end }}

{{- $admin := pick .Values.admin.tls "mode" }}
{{- if ne $admin.mode "none" }}
  {{- $_ := merge $admin (omit .Values.admin.tls "clientCA") (pick $tls "certFile" "keyFile") }}
  {{- with .Values.admin.tls.clientCA }}
    {{- $_ := set $files "chart-admin-client-ca.crt" . }}
    {{- $_ := set $admin "clientCAFile" "chart-admin-client-ca.crt" }}
  {{- end }}
{{- end }}

{{- $authentication := omit .Values.authentication "jwt" }}
{{- with .Values.authentication.jwt }}
  {{- $document := dict "apiVersion" "apiserver.config.k8s.io/v1" "kind" "AuthenticationConfiguration" "jwt" . }}
  {{- $_ := set $files "chart-authentication.yaml" (printf "%s\n" (toPrettyJson $document)) }}
  {{- $_ := set $authentication "configFile" "chart-authentication.yaml" }}
{{- end }}

{{- $upstream := pick .Values.upstream "kubeconfig" "context" "onlyGroups" }}
{{- range $key, $section := pick .Values.upstream "azure" "frontProxy" }}
  {{- $_ := set $upstream $key (include "ace-proxy.present" $section | fromYaml) }}
{{- end }}

{{- $config := dict "enabled" .Values.enabled "namespace" (include "ace-proxy.tokenNamespace" .) "listen" "[::]:8443" }}
{{- $_ := set $config "admin" (dict "listen" "[::]:9090" "tls" (include "ace-proxy.present" $admin | fromYaml)) }}
{{- range $key, $section := dict "tls" $tls "authentication" $authentication "upstream" $upstream "refusals" .Values.refusals "proxyProtocol" .Values.proxyProtocol }}
  {{- with include "ace-proxy.present" $section }}{{ $_ := set $config $key (fromYaml .) }}{{ end }}
{{- end }}
{{- with .Values.limits }}{{ $_ := set $config "limits" . }}{{ end }}
{{- if .Values.audit.enabled }}
  {{- $audit := omit .Values.audit "enabled" "cluster" }}
  {{- $global := .Values.global | default dict }}
  {{- /* Rancher's Apps page and Fleet both pass the cluster's id. */}}
  {{- $id := or (dig "cattle" "clusterId" "" $global) (dig "fleet" "clusterLabels" "management.cattle.io/cluster-name" "" $global) }}
  {{- with or .Values.audit.cluster $id .Values.fqdn }}{{ $_ := set $audit "cluster" . }}{{ end }}
  {{- $_ := set $config "audit" $audit }}
{{- end }}
{{- $_ := set $config "locks" (dict "required" (eq (include "ace-proxy.locksRequired" .) "true")) }}
{{- if .Values.recording.enabled }}
  {{- $_ := set $config "recording" (merge (dict "path" "/var/lib/ace-proxy/recordings") (omit .Values.recording "enabled")) }}
{{- end }}

{{- /* JSON, because every YAML reader agrees on what its strings mean. */}}
{{- $_ := set $files "config.yaml" (printf "%s\n" (toPrettyJson $config)) }}
apiVersion: v1
kind: ConfigMap
{{ include "ace-proxy.metadata" (dict "root" .) }}
data:
  {{- toYaml $files | nindent 2 }}
