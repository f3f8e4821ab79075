{{- include "ace-proxy.defaults" . -}}
{{- if and .Values.priorityClass.create (not .Values.priorityClassName) }}
{{- /* GKE admits system-cluster-critical only in namespaces with a quota for it, so the chart has its own class. */}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "ace-proxy.metadata" (dict "root" . "name" (include "ace-proxy.priorityClassName" .) "namespace" nil) }}
value: 1000000000
description: ace-proxy is the way into this cluster while Rancher is down.
{{- end }}
