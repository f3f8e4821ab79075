{{/* The generated CA. Users' kubeconfigs hold it, so it changes only by a rotation: see docs/tasks/rotate-ca.md.

     Its Secret has the CA that signs as tls.crt and tls.key, and during a rotation the other one as standby.crt and
     standby.key. Two annotations say which step was taken last. The values name a state, not an action, so an
     upgrade can be repeated. */}}

{{- define "ace-proxy.caSecretName" -}}
{{ include "ace-proxy.fullname" . }}-ca
{{- end }}

{{/* A new CA, as YAML: {crt, key}, in base64. Takes its generation.
     Clients choose among CAs by subject, so no two may share one, in this cluster or any other. */}}
{{- define "ace-proxy.newCA" -}}
{{- $made := genCAWithKey (printf "ace-proxy CA %d %s" . (randAlphaNum 10)) 3650 (genPrivateKey "ecdsa") }}
{{- dict "crt" (b64enc $made.Cert) "key" (b64enc $made.Key) | toYaml }}
{{- end }}

{{/* The step after the given one, as YAML: {generation, step}. */}}
{{- define "ace-proxy.nextRotationStep" -}}
generation: {{ eq .step "drop" | ternary (add1 .generation) .generation | int }}
step: {{ get (dict "publish" "sign" "sign" "drop" "drop" "publish") .step }}
{{- end }}

{{- define "ace-proxy.rotationValues" -}}
tls.caRotation.generation={{ int .generation }},tls.caRotation.step={{ .step }}
{{- end }}

{{/* Fails unless `wanted` is `taken`, the step after it, or the step before it. A dropped CA cannot come back. */}}
{{- define "ace-proxy.checkRotationStep" -}}
{{- $taken := include "ace-proxy.rotationValues" .taken }}
{{- $wanted := include "ace-proxy.rotationValues" .wanted }}
{{- $afterTaken := include "ace-proxy.nextRotationStep" .taken | fromYaml | include "ace-proxy.rotationValues" }}
{{- $afterWanted := include "ace-proxy.nextRotationStep" .wanted | fromYaml | include "ace-proxy.rotationValues" }}
{{- $goesBack := and (eq $afterWanted $taken) (ne .taken.step "drop") }}
{{- if not (or (eq $wanted $taken) (eq $wanted $afterTaken) $goesBack) }}
  {{- fail (printf "the CA's rotation is at %s, and cannot go from there to %s. Its next step is %s" $taken $wanted $afterTaken) }}
{{- end }}
{{- end }}

{{/* The CAs after this install or upgrade, as YAML: {generation, step, signer, standby}. The last two are {crt, key}. */}}
{{- define "ace-proxy.ca" -}}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "ace-proxy.caSecretName" .) }}
{{- $annotations := dig "metadata" "annotations" dict $stored }}
{{- $taken := dict "generation" (dig "ace-proxy/generation" "1" $annotations | int) "step" (dig "ace-proxy/step" "drop" $annotations) }}
{{- $wanted := $taken }}
{{- if (.Values.tls.caRotation | default dict).step }}
  {{- $wanted = .Values.tls.caRotation }}
{{- end }}
{{- $generation := int $wanted.generation }}
{{- $step := $wanted.step }}

{{- $old := dict }}
{{- $new := dict }}
{{- if $stored.data }}
  {{- include "ace-proxy.checkRotationStep" (dict "taken" $taken "wanted" $wanted) }}
  {{- $signer := dict "crt" (get $stored.data "tls.crt") "key" (get $stored.data "tls.key") }}
  {{- $standby := dict "crt" (get $stored.data "standby.crt") "key" (get $stored.data "standby.key") }}
  {{- if lt $generation $taken.generation }}
    {{- /* The rotation is called off. */}}
    {{- $new = $signer }}
  {{- else if gt $generation $taken.generation }}
    {{- $old = $signer }}
  {{- else }}
    {{- $old = eq $taken.step "publish" | ternary $signer $standby }}
    {{- $new = eq $taken.step "publish" | ternary $standby $signer }}
  {{- end }}
{{- end }}
{{- if not $new }}
  {{- $new = include "ace-proxy.newCA" $generation | fromYaml }}
{{- end }}
{{- /* A cluster that joins a fleet in the middle of a rotation starts with both. */}}
{{- if and (not $old) (ne $step "drop") }}
  {{- $old = include "ace-proxy.newCA" (sub $generation 1) | fromYaml }}
{{- end }}

{{- $roles := dict
  "publish" (dict "signer" $old "standby" $new)
  "sign" (dict "signer" $new "standby" $old)
  "drop" (dict "signer" $new) }}
{{- merge (dict "generation" $generation "step" $step) (get $roles $step) | toYaml }}
{{- end }}
