{{- include "ace-proxy-sync.defaults" . -}}
{{- if and .Values.rbac.create (eq .Values.side "downstream") }}
{{ include "ace-proxy-sync.boundRole" (dict "root" . "namespace" nil) }}
rules:
  # RBAC cannot narrow `create` to given names.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
---
{{ include "ace-proxy-sync.boundRole" (dict "root" . "namespace" .Values.tokenNamespace) }}
rules:
  - apiGroups: [cluster.cattle.io]
    resources: [clusterauthtokens, clusteruserattributes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [ace-proxy.internal]
    resources: [aceusers, aceaccesses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [auth-provider-refresh-debounce-seconds]
    verbs: [get, list, watch, patch, delete]
{{- end }}
