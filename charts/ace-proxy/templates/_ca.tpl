{{/* The generated CA, which the Job in certificate-job.yaml makes and rotates: see docs/tasks/rotate-ca.md.

     The Job enforces the rules below itself. They are repeated here because Helm does not show a failed Job's
     message. They change no manifest. */}}

{{- define "ace-proxy.caSecretName" -}}
{{ include "ace-proxy.fullname" . }}-ca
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

{{/* Fails if the Job would refuse the values, as far as Helm can read the cluster. */}}
{{- define "ace-proxy.validateCA" -}}
{{- $caName := include "ace-proxy.caSecretName" . }}
{{- $tlsName := include "ace-proxy.tlsSecretName" . }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace $caName }}
{{- if and $stored .Values.tls.caRotation.step }}
  {{- $annotations := dig "metadata" "annotations" dict $stored }}
  {{- $taken := dict "generation" (dig "ace-proxy/generation" "1" $annotations | int) "step" (dig "ace-proxy/step" "drop" $annotations) }}
  {{- include "ace-proxy.checkRotationStep" (dict "taken" $taken "wanted" .Values.tls.caRotation) }}
{{- else if and (not $stored) (dig "metadata" "annotations" "ace-proxy/issued-for" "" (lookup "v1" "Secret" .Release.Namespace $tlsName)) }}
  {{- fail (printf "the Secret %s is gone, and a new CA would break every kubeconfig. Restore it, or delete the Secret %s too to start again" $caName $tlsName) }}
{{- end }}
{{- end }}

{{/* The annotations of an object that exists only while an install or an upgrade begins. Takes its order. */}}
{{- define "ace-proxy.hook" -}}
helm.sh/hook: pre-install,pre-upgrade
helm.sh/hook-weight: {{ toString . | quote }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
