{{- include "ace-proxy.defaults" . -}}
{{- if .Values.route.enabled }}
{{- $route := .Values.route }}
{{- $service := include "ace-proxy.fullname" . | quote }}
{{- $usualVersions := dict "TLSRoute" "gateway.networking.k8s.io/v1alpha2" "Ingress" "networking.k8s.io/v1" "IngressRouteTCP" "traefik.io/v1alpha1" }}
{{- if .Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/TLSRoute" }}
  {{- $_ := set $usualVersions "TLSRoute" "gateway.networking.k8s.io/v1" }}
{{- end }}
{{- $annotations := deepCopy $route.annotations }}
{{- if eq $route.kind "Ingress" }}
  {{- $_ := set $annotations "nginx.ingress.kubernetes.io/ssl-passthrough" "true" }}
  {{- $_ := set $annotations "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS" }}
{{- end }}
apiVersion: {{ $route.apiVersion | default (get $usualVersions $route.kind) | quote }}
kind: {{ $route.kind }}
{{ include "ace-proxy.metadata" (dict "root" . "annotations" $annotations) }}
spec:
  {{- if eq $route.kind "TLSRoute" }}
  parentRefs:
    {{- toYaml $route.parentRefs | nindent 4 }}
  hostnames: [{{ quote .Values.fqdn }}]
  rules:
    - backendRefs:
        - name: {{ $service }}
          port: {{ int .Values.service.port }}
  {{- else if eq $route.kind "Ingress" }}
  ingressClassName: {{ toJson $route.ingressClassName }}
  rules:
    - host: {{ quote .Values.fqdn }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ $service }}
                port:
                  number: {{ int .Values.service.port }}
  {{- else }}
  entryPoints: {{ toJson $route.entryPoints }}
  tls:
    passthrough: true
  routes:
    - match: {{ printf "HostSNI(`%s`)" .Values.fqdn | quote }}
      services:
        - name: {{ $service }}
          port: {{ int .Values.service.port }}
  {{- end }}
{{- end }}
