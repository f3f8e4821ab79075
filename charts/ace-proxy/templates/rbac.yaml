{{- include "ace-proxy.defaults" . -}}
{{- if .Values.rbac.create }}
{{- $name := include "ace-proxy.clusterName" . }}
{{- $tokenNamespace := include "ace-proxy.tokenNamespace" . }}
{{- $proxy := list (dict "kind" "ServiceAccount" "name" (include "ace-proxy.serviceAccountName" .) "namespace" .Release.Namespace) }}
{{- $readers := $proxy }}
{{- if .Values.webhook.enabled }}
  {{- $readers = append $proxy (dict "kind" "ServiceAccount" "name" (printf "%s-webhook" (include "ace-proxy.fullname" .)) "namespace" .Release.Namespace) }}
{{- end }}

{{- $bindings := list
  (dict "kind" "ClusterRole" "role" "create-crds" "subjects" $readers)
  (dict "kind" "Role" "role" "tokens" "subjects" $readers "namespace" $tokenNamespace)
  (dict "kind" "Role" "role" "sessions" "subjects" $proxy "namespace" $tokenNamespace) }}
{{- $isFrontProxy := .Values.upstream.frontProxy.certFile }}

{{- if $isFrontProxy }}
{{- $bindings = append $bindings (dict "kind" "Role" "role" "request-headers" "subjects" $proxy "namespace" "kube-system") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ace-proxy.metadata" (dict "root" . "name" (printf "%s:request-headers" $name) "namespace" "kube-system") }}
rules:
  # To learn which headers the apiserver trusts, and so callers must not send.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]
{{- end }}

{{- if or (not $isFrontProxy) .Values.rbac.keepImpersonation }}
{{- $bindings = prepend $bindings (dict "kind" "ClusterRole" "role" "impersonate" "subjects" $proxy) }}
{{- /* RBAC has no wildcard for extras, so each key that the proxy can send is listed. */}}
{{- $ownKeys := list "principalid" "username" "requesttokenid" "impersonator" }}
{{- $extraKeys := list "authentication.kubernetes.io/credential-id" }}
{{- range .Values.authentication.jwt }}
  {{- range .claimMappings.extra }}{{ $extraKeys = append $extraKeys .key }}{{ end }}
{{- end }}
{{- $extraKeys = concat $extraKeys .Values.rbac.extraKeys }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "ace-proxy.metadata" (dict "root" . "name" (printf "%s:impersonate" $name) "namespace" nil) }}
rules:
  - apiGroups: [""]
    resources: [users, groups, serviceaccounts]
    verbs: [impersonate]
  - apiGroups: [authentication.k8s.io]
    resources:
      - uids
      {{- range concat $ownKeys $extraKeys | uniq }}
      {{- /* With one of these keys, the apiserver could stay in the legacy mode for constrained requests. */}}
      {{- if not (hasPrefix "ace-proxy.internal/" .) }}
      - {{ printf "userextras/%s" . | toJson }}
      {{- end }}
      {{- end }}
    verbs: [impersonate]
  {{- if .Values.rbac.constrainedImpersonation }}
  # Constrained impersonation, which Kubernetes enables from 1.36.
  - apiGroups: [authentication.k8s.io]
    resources:
      - users
      - groups
      - uids
      # The apiserver asks for this name when a user has four or more extra values.
      - userextras/*
      {{- range append $ownKeys "constrained" }}
      - userextras/ace-proxy.internal/{{ . }}
      {{- end }}
      {{- range uniq $extraKeys }}
      - {{ printf "userextras/%s" . | toJson }}
      {{- end }}
    verbs: ["impersonate:user-info"]
  - apiGroups: ["*"]
    resources: ["*"]
    verbs:
      {{- /* The verb is empty for an HTTP method such as OPTIONS. */}}
      {{- range list "get" "list" "watch" "create" "update" "patch" "delete" "deletecollection" "proxy" "" }}
      - "impersonate-on:user-info:{{ . }}"
      {{- end }}
  - nonResourceURLs: ["*"]
    verbs:
      {{- range list "get" "head" "post" "put" "patch" "delete" "options" }}
      - "impersonate-on:user-info:{{ . }}"
      {{- end }}
  {{- end }}
  # To ask whether a caller may use --as.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "ace-proxy.metadata" (dict "root" . "name" (printf "%s:create-crds" $name) "namespace" nil) }}
rules:
  # RBAC cannot narrow `create` to given names.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ace-proxy.metadata" (dict "root" . "name" (printf "%s:tokens" $name) "namespace" $tokenNamespace) }}
rules:
  # `patch` records lastUsedAt and needsRefresh.
  - apiGroups: [cluster.cattle.io]
    resources: [clusterauthtokens, clusteruserattributes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [auth-provider-refresh-debounce-seconds]
    verbs: [list, watch]
  - apiGroups: [ace-proxy.internal]
    resources: [acelocks]
    verbs: [list, watch]
  - apiGroups: [ace-proxy.internal]
    resources: [aceusers, aceaccesses]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ace-proxy.metadata" (dict "root" . "name" (printf "%s:sessions" $name) "namespace" $tokenNamespace) }}
rules:
  - apiGroups: [ace-proxy.internal]
    resources: [acesessions]
    verbs: [list, watch, create, patch, delete]
---
# For a security team. It is bound to nobody, and can neither make a token nor read a hash.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ace-proxy.metadata" (dict "root" . "name" (printf "%s:responder" $name) "namespace" $tokenNamespace) }}
rules:
  - apiGroups: [ace-proxy.internal]
    resources: [acelocks]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [ace-proxy.internal]
    resources: [acesessions]
    verbs: [get, list, watch, patch]
  # For login names.
  - apiGroups: [cluster.cattle.io]
    resources: [clusteruserattributes]
    verbs: [list]
  - apiGroups: [ace-proxy.internal]
    resources: [aceusers]
    verbs: [list]
{{- range $bindings }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "ace-proxy.metadata" (dict "root" $ "name" (printf "%s:%s" $name .role) "namespace" .namespace) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ printf "%s:%s" $name .role | quote }}
subjects:
  {{- toYaml .subjects | nindent 2 }}
{{- end }}
{{- end }}
