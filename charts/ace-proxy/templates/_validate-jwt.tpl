{{/* Kubernetes' rules for the `jwt` list. CEL is beyond a template: `ace-proxy check-config` compiles that. */}}
{{- define "ace-proxy.validateIssuers" -}}
{{- $urls := list }}
{{- range $index, $entry := .Values.authentication.jwt }}
  {{- $at := printf "authentication.jwt[%d]" $index }}
  {{- include "ace-proxy.validateIssuer" (dict "at" $at "issuer" $entry.issuer) }}
  {{- include "ace-proxy.validateClaims" (dict "at" $at "entry" $entry) }}
  {{- if has $entry.issuer.url $urls }}
    {{- fail (printf "%s.issuer.url is a duplicate of an earlier one" $at) }}
  {{- end }}
  {{- $urls = append $urls $entry.issuer.url }}
{{- end }}
{{- $listed := list }}
{{- range .Values.authentication.rancherIssuers }}
  {{- $at := printf "authentication.rancherIssuers: %q" .url }}
  {{- if has .url $listed }}
    {{- fail (printf "%s is listed twice" $at) }}
  {{- else if not (or .audiences (has .url $urls)) }}
    {{- fail (printf "%s has no audiences, and is not the url of an issuer in authentication.jwt" $at) }}
  {{- else if and .audiences (has .url $urls) }}
    {{- fail (printf "%s is in authentication.jwt too; remove it there, or remove audiences here" $at) }}
  {{- else if and .audiences (not (has .provider (list "genericoidc" "keycloakoidc" "oidc" "cognito" "azuread" "local"))) }}
    {{- fail (printf "%s needs an entry in authentication.jwt and no audiences, because Rancher reads no JWT for %s" $at .provider) }}
  {{- end }}
  {{- $listed = append $listed .url }}
{{- end }}
{{- end }}

{{/* Takes `at` and `issuer`. */}}
{{- define "ace-proxy.validateIssuer" -}}
{{- if and (gt (len .issuer.audiences) 1) (not .issuer.audienceMatchPolicy) }}
  {{- fail (printf "%s.issuer has several audiences, which needs audienceMatchPolicy: MatchAny" .at) }}
{{- end }}
{{- if eq (trimSuffix "/" .issuer.url) (.issuer.discoveryURL | default "" | trimSuffix "/") }}
  {{- fail (printf "%s.issuer.discoveryURL must differ from url" .at) }}
{{- end }}
{{- end }}

{{/* Takes `at` and `entry`. */}}
{{- define "ace-proxy.validateClaims" -}}
{{- $at := .at }}
{{- $mappings := .entry.claimMappings }}
{{- if not (or $mappings.username.claim $mappings.username.expression) }}
  {{- fail (printf "%s.claimMappings.username needs claim or expression" $at) }}
{{- end }}
{{- range $key, $mapping := pick $mappings "username" "groups" "uid" }}
  {{- if and $mapping.claim $mapping.expression }}
    {{- fail (printf "%s.claimMappings.%s takes claim or expression, not both" $at $key) }}
  {{- end }}
  {{- if and $mapping.claim (ne $key "uid") (not (hasKey $mapping "prefix")) }}
    {{- fail (printf "%s.claimMappings.%s.prefix is required with claim; write \"\" for no prefix" $at $key) }}
  {{- end }}
  {{- if and $mapping.expression (hasKey $mapping "prefix") }}
    {{- fail (printf "%s.claimMappings.%s.prefix cannot be used with expression" $at $key) }}
  {{- end }}
{{- end }}
{{- range $mappings.extra }}
  {{- if regexMatch "^([^/]*\\.)?(k8s|kubernetes)\\.io/" .key }}
    {{- fail (printf "%s.claimMappings.extra: %s is under k8s.io or kubernetes.io, which are reserved" $at .key) }}
  {{- end }}
{{- end }}
{{- range .entry.claimValidationRules }}
  {{- $isComparison := and .claim (not (or .expression .message)) }}
  {{- $isCondition := and .expression (not (or .claim .requiredValue)) }}
  {{- if not (or $isComparison $isCondition) }}
    {{- fail (printf "%s.claimValidationRules: a rule has claim and requiredValue, or else expression and message" $at) }}
  {{- end }}
{{- end }}
{{- end }}
