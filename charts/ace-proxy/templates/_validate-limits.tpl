{{/* A duration that the schema took, in milliseconds. */}}
{{- define "ace-proxy.milliseconds" -}}
{{- $total := 0 }}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 "d" 86400000 }}
{{- range regexFindAll "[0-9]+[a-z]+" . -1 }}
  {{- $total = add $total (mul (regexFind "[0-9]+" . | atoi) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- $total }}
{{- end }}

{{- define "ace-proxy.validateLimits" -}}
{{- $limits := .Values.limits }}
{{- if and $limits.burstPerUser (not $limits.requestsPerSecondPerUser) }}
  {{- fail "limits.burstPerUser needs limits.requestsPerSecondPerUser" }}
{{- end }}
{{- range $key, $value := $limits }}
  {{- if kindIs "string" $value }}
    {{- if not (regexMatch "^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$" $value) }}
      {{- fail (printf "limits.%s must have its units from largest to smallest, such as 1m30s" $key) }}
    {{- end }}
    {{- if gt (include "ace-proxy.milliseconds" $value | int64) (include "ace-proxy.milliseconds" "365d" | int64) }}
      {{- fail (printf "limits.%s must be at most 365d" $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if lt ($limits.maxCacheAge | default "5m" | include "ace-proxy.milliseconds" | int64) 2000 }}
  {{- fail "limits.maxCacheAge must be at least 2s" }}
{{- end }}
{{- $shutdown := print ($limits.shutdownDelay | default "5s") ($limits.drainTimeout | default "20s") }}
{{- if ge (include "ace-proxy.milliseconds" $shutdown | int64) (mul .Values.terminationGracePeriodSeconds 1000) }}
  {{- fail "terminationGracePeriodSeconds must exceed limits.shutdownDelay plus limits.drainTimeout, or kubelet cuts the drain short" }}
{{- end }}
{{- end }}
