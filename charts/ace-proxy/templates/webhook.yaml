{{- include "ace-proxy.defaults" . -}}
{{- if .Values.webhook.enabled }}
{{- $webhook := .Values.webhook }}
{{- $host := $webhook.host | default "127.0.0.1" }}
{{- $name := printf "%s-webhook" (include "ace-proxy.fullname" .) }}
{{- $selector := include "ace-proxy.webhookSelector" . | fromYaml }}
# An account of its own: the webhook reads tokens, and impersonates nobody.
apiVersion: v1
kind: ServiceAccount
{{ include "ace-proxy.metadata" (dict "root" . "name" $name) }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "ace-proxy.metadata" (dict "root" . "name" $name "labels" $selector) }}
spec:
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge dict $selector .Values.commonLabels | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $name }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      hostNetwork: true
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with include "ace-proxy.present" (merge (pick $webhook "priorityClassName" "tolerations") (pick .Values "imagePullSecrets")) }}
      {{- . | nindent 6 }}
      {{- end }}
      affinity:
        {{- with $webhook.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: node-role.kubernetes.io/control-plane
                    operator: Exists
        {{- end }}
      containers:
        - name: webhook
          image: {{ include "ace-proxy.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - webhook
            - --listen={{ contains ":" $host | ternary (printf "[%s]" $host) $host }}:{{ int $webhook.port }}
            - --namespace={{ include "ace-proxy.tokenNamespace" . }}
            {{- with $webhook.adminListen }}
            - {{ printf "--admin-listen=%s" . | toJson }}
            {{- end }}
          env:
            {{- include "ace-proxy.env" . | nindent 12 }}
            - name: ACE_PROXY_REQUIRE_LOCKS
              value: {{ include "ace-proxy.locksRequired" . | quote }}
          readinessProbe:
            httpGet:
              host: {{ quote $host }}
              port: {{ int $webhook.port }}
              path: /healthcheck
            periodSeconds: 5
            timeoutSeconds: 2
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml $webhook.resources | nindent 12 }}
{{- end }}
