{{/* Gives every missing value its default. Every template includes this first.

     Helm removes a key that is left empty in a values file, and an upgrade with --reuse-values lacks the newer keys.
     Templates cannot read values.yaml, so defaults.json repeats it. There, the values that people remove on purpose,
     such as `resources`, are empty. */}}
{{- define "ace-proxy-sync.defaults" -}}
{{- include "ace-proxy-sync.fill" (dict "values" .Values "defaults" (.Files.Get "defaults.json" | fromJson)) }}
{{- end }}

{{- define "ace-proxy-sync.fill" -}}
{{- range $key, $default := .defaults }}
  {{- $value := index $.values $key }}
  {{- if kindIs "invalid" $value }}
    {{- $_ := set $.values $key $default }}
  {{- else if and (kindIs "map" $value) (kindIs "map" $default) }}
    {{- include "ace-proxy-sync.fill" (dict "values" $value "defaults" $default) }}
  {{- end }}
{{- end }}
{{- end }}
