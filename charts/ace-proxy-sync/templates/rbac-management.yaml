{{- include "ace-proxy-sync.defaults" . -}}
{{- if and .Values.rbac.create (eq .Values.side "management") }}
{{- $fleet := include "ace-proxy-sync.fleet" . | fromYaml }}
{{- $usesRanchersCredentials := and .Values.all (not $fleet.apiKeySecret) }}
{{ include "ace-proxy-sync.boundRole" (dict "root" . "namespace" nil) }}
rules:
  {{- if .Values.all }}
  - apiGroups: [management.cattle.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [management.cattle.io]
    resources: [settings]
    resourceNames: [server-url, cacerts, internal-server-url, internal-cacerts]
    verbs: [get]
  {{- else if not .Values.always }}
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
  # Which auth providers are enabled, and whom each lets in.
  - apiGroups: [management.cattle.io]
    resources: [authconfigs]
    verbs: [list, watch]
  {{- if include "ace-proxy-sync.directory" . }}
  # Who has a role in which cluster.
  - apiGroups: [management.cattle.io]
    resources: [clusterroletemplatebindings, projectroletemplatebindings, globalrolebindings, globalroles]
    verbs: [list, watch]
  {{- end }}
  {{- if $usesRanchersCredentials }}
  # Which Secret holds each cluster's kubeconfig.
  - apiGroups: [provisioning.cattle.io]
    resources: [clusters]
    verbs: [list, watch]
{{- range $fleet.workspaces }}
---
{{ include "ace-proxy-sync.boundRole" (dict "root" $ "namespace" .) }}
rules:
  # Their names are not known beforehand. They cannot be listed with this.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
{{- end }}
  {{- end }}
---
{{ include "ace-proxy-sync.boundRole" (dict "root" . "namespace" "cattle-tokens") }}
rules:
  # The ext/ tokens.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
{{- end }}
