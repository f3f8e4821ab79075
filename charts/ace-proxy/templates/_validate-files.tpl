{{/* Files that the next pod could not write or read. */}}

{{/* Not empty if a volume with this source can be written to. */}}
{{- define "ace-proxy.isWritable" -}}
{{- $isWritable := empty (pick . "configMap" "secret" "projected" "downwardAPI" "image") }}
{{- range omit . "name" }}
  {{- if and (kindIs "map" .) .readOnly }}{{ $isWritable = false }}{{ end }}
{{- end }}
{{- if $isWritable }}true{{ end }}
{{- end }}

{{/* Says why a `volume` would lose its files, or could not be shared by the replicas. Empty if it is fit. Takes `root` too. */}}
{{- define "ace-proxy.storageProblem" -}}
{{- $root := .root }}
{{- $isShared := or (ne (include "ace-proxy.kind" $root) "Deployment") (gt (int $root.Values.replicaCount) 1) }}
{{- if or (not (omit .volume "name")) (hasKey .volume "emptyDir") (hasKey .volume "ephemeral") -}}
  is deleted with its pod
{{- else if and $isShared .volume.persistentVolumeClaim }}
  {{- $claim := lookup "v1" "PersistentVolumeClaim" $root.Release.Namespace .volume.persistentVolumeClaim.claimName }}
  {{- if and $claim (not (has "ReadWriteMany" $claim.spec.accessModes)) -}}
    is a claim without ReadWriteMany, which replicas on several nodes cannot share
  {{- end }}
{{- end }}
{{- end }}

{{- define "ace-proxy.validateRecordingVolume" -}}
{{- $volume := .Values.recordingVolume }}
{{- $problem := include "ace-proxy.storageProblem" (dict "root" . "volume" $volume) }}
{{- if not (include "ace-proxy.isWritable" $volume) }}{{ $problem = "is read-only" }}{{ end }}
{{- with $problem }}
  {{- fail (printf "recording.enabled needs a recordingVolume such as {persistentVolumeClaim: {claimName: recordings}}, and this one %s: see docs/tasks/recording.md" .) }}
{{- end }}
{{- end }}

{{- define "ace-proxy.validateAuditPath" -}}
{{- $path := clean .Values.audit.path }}
{{- $empty := dict "emptyDir" dict }}
{{- $volumes := dict "config" (dict "projected" dict) "audit" (.Values.auditVolume | default $empty) "ace-proxy-recordings" (.Values.recordingVolume | default $empty) }}
{{- range .Values.extraVolumes }}{{ $_ := set $volumes .name . }}{{ end }}
{{- $ownMounts := include "ace-proxy.volumeMounts" . | fromYamlArray }}

{{- /* The deepest mount is the one that holds the file. */}}
{{- $mount := dict }}
{{- $folder := "" }}
{{- range concat $ownMounts (.Values.extraVolumeMounts | default list) }}
  {{- $at := clean .mountPath }}
  {{- if and (hasPrefix (print $at "/") (print $path "/")) (gt (len $at) (len $folder)) }}
    {{- $mount = . }}
    {{- $folder = $at }}
  {{- end }}
{{- end }}

{{- $problem := "" }}
{{- if $mount }}
  {{- $volume := get $volumes $mount.name | default dict }}
  {{- $storageProblem := include "ace-proxy.storageProblem" (dict "root" . "volume" $volume) }}
  {{- if or $mount.readOnly (not (include "ace-proxy.isWritable" $volume)) }}
    {{- $problem = printf "is on the volume %s, which is read-only" $mount.name }}
  {{- else if or (hasSuffix "/" .Values.audit.path) (and (eq $path $folder) (has $mount $ownMounts)) }}
    {{- $problem = "is a folder" }}
  {{- else if $storageProblem }}
    {{- $problem = printf "is on the volume %s, which %s" $mount.name $storageProblem }}
  {{- end }}
{{- else if not (regexMatch "^/(dev|proc)/" $path) }}
  {{- $problem = "is under no writable mount" }}
{{- end }}
{{- with $problem }}
  {{- fail (printf "audit.path %s %s: use \"-\", or /var/log/ace-proxy/audit.log with an auditVolume that outlives the pods" $.Values.audit.path .) }}
{{- end }}
{{- end }}

{{/* Judges only a Secret that Helm can see and that this release cannot be about to change: it may be made later. */}}
{{- define "ace-proxy.validateFilesSecret" -}}
{{- $front := .Values.upstream.frontProxy }}
{{- $files := dict "upstream.kubeconfig" .Values.upstream.kubeconfig "upstream.frontProxy.certFile" $front.certFile "upstream.frontProxy.keyFile" $front.keyFile }}
{{- if ne .Values.tls.clientAuth "none" }}
  {{- $_ := set $files "tls.clientCAFile" .Values.tls.clientCAFile }}
{{- end }}
{{- if ne .Values.admin.tls.mode "none" }}
  {{- range $key, $file := pick .Values.admin.tls "certFile" "keyFile" "clientCAFile" }}
    {{- $_ := set $files (print "admin.tls." $key) $file }}
  {{- end }}
{{- end }}

{{- $name := include "ace-proxy.filesSecretName" . }}
{{- $secret := lookup "v1" "Secret" .Release.Namespace $name }}
{{- if and $secret (not .Values.extraObjects) }}
  {{- $present := concat (keys ($secret.data | default dict)) (list "tls.crt" "tls.key" "chart-client-ca.crt" "chart-admin-client-ca.crt") }}
  {{- range .Values.extraVolumeMounts }}{{ $present = append $present (trimPrefix "/etc/ace-proxy/" .mountPath) }}{{ end }}
  {{- range $key, $file := $files }}
    {{- if and $file (not (contains "/" $file)) (not (has $file $present)) }}
      {{- fail (printf "%s: the Secret %s has no key %s" $key $name $file) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
