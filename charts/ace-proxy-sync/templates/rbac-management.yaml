{{- if and .Values.rbac.create (eq .Values.side "management") }}
{{ include "ace-proxy-sync.boundRole" (dict "root" . "namespace" nil) }}
rules:
  {{- if not .Values.always }}
  - apiGroups: [management.cattle.io]
    resources: [clusters]
    resourceNames: [{{ quote .Values.clusterId }}]
    verbs: [get, list, watch]
  {{- end }}
  # RBAC cannot narrow these to one cluster's. `patch` passes on lastUsedAt and NeedsRefresh.
  - apiGroups: [management.cattle.io]
    resources: [tokens, userattributes]
    verbs: [get, list, watch, patch]
  - apiGroups: [management.cattle.io]
    resources: [users]
    verbs: [get, list, watch]
  - apiGroups: [management.cattle.io]
    resources: [settings]
    resourceNames: [auth-provider-refresh-debounce-seconds, auth-user-info-max-age-seconds, server-version]
    verbs: [get, list, watch]
---
{{ include "ace-proxy-sync.boundRole" (dict "root" . "namespace" "cattle-tokens") }}
rules:
  # The ext/ tokens.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
{{- end }}
