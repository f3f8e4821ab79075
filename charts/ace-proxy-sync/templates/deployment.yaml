{{- include "ace-proxy-sync.defaults" . -}}
{{- if eq (toString .Values.enabled) "false" }}
  {{- fail "`enabled` is only for a parent chart's condition: to switch sync off, uninstall it or set replicaCount to 0" }}
{{- end }}
{{- if eq .Values.side "management" }}
{{- $selector := include "ace-proxy-sync.selector" . | fromYaml }}
{{- $fleet := include "ace-proxy-sync.fleet" . | fromYaml }}
{{- /* Each volume, by the folder under /etc/ace-proxy that it appears in. */}}
{{- $volumes := dict }}
{{- if .Values.all }}
  {{- if or .Values.clusterId .Values.downstream.kubeconfigSecret }}
    {{- fail "all serves every cluster: leave clusterId and downstream.kubeconfigSecret empty, and see fleet.kubeconfigsSecret" }}
  {{- end }}
  {{- if and $fleet.rancherCA (not $fleet.rancherUrl) }}{{ fail "fleet.rancherCA needs fleet.rancherUrl" }}{{ end }}
  {{- with $fleet.apiKeySecret }}{{ $_ := set $volumes "api-key" (dict "secret" (dict "secretName" .)) }}{{ end }}
  {{- with $fleet.kubeconfigsSecret }}{{ $_ := set $volumes "kubeconfigs" (dict "secret" (dict "secretName" . "optional" true)) }}{{ end }}
  {{- if $fleet.rancherCA }}{{ $_ := set $volumes "rancher" (dict "configMap" (dict "name" (include "ace-proxy-sync.fullname" .))) }}{{ end }}
{{- else }}
  {{- if .Values.selector }}{{ fail "selector needs all=true" }}{{ end }}
  {{- $_ := required "set all=true to serve every cluster, or set clusterId to one cluster's id in Rancher, such as c-m-abc123" .Values.clusterId }}
  {{- $secret := required "set downstream.kubeconfigSecret to a Secret with the downstream cluster's kubeconfig; installing this chart there with side=downstream shows how to make one" .Values.downstream.kubeconfigSecret }}
  {{- $_ := set $volumes "downstream" (dict "secret" (dict "secretName" $secret)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "ace-proxy-sync.metadata" (dict "root" .) }}
spec:
  replicas: {{ int .Values.replicaCount }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge dict $selector .Values.podLabels .Values.commonLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "ace-proxy-sync.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      {{- /* A Service named ace-proxy would otherwise set ACE_PROXY_* variables. */}}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "hostAliases" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: sync
          image: {{ include "ace-proxy-sync.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - sync
            - --in-cluster
            - --installation={{ include "ace-proxy-sync.installation" . }}
            {{- if .Values.all }}
            - --all
            {{- if .Values.probe.enabled }}
            - --probe
            - --probe-interval={{ .Values.probe.interval }}
            {{- end }}
            {{- with .Values.selector }}
            - {{ printf "--selector=%s" . | toJson }}
            {{- end }}
            {{- if $fleet.apiKeySecret }}
            - --rancher-token-file=/etc/ace-proxy/api-key/token
            {{- end }}
            {{- if $fleet.kubeconfigsSecret }}
            - --kubeconfig-dir=/etc/ace-proxy/kubeconfigs
            {{- if $fleet.allowKubeconfigPlugins }}
            - --allow-kubeconfig-plugins
            {{- end }}
            {{- end }}
            {{- with $fleet.rancherUrl }}
            - {{ printf "--rancher-url=%s" . | toJson }}
            {{- end }}
            {{- if $fleet.rancherCA }}
            - --rancher-ca-file=/etc/ace-proxy/rancher/ca.crt
            {{- end }}
            {{- else }}
            - --cluster-id={{ .Values.clusterId }}
            - --kubeconfig=/etc/ace-proxy/downstream/{{ .Values.downstream.kubeconfigKey }}
            {{- with .Values.downstream.context }}
            - {{ printf "--context=%s" . | toJson }}
            {{- end }}
            {{- end }}
            {{- if .Values.always }}
            - --always
            {{- end }}
            {{- if not (include "ace-proxy-sync.directory" .) }}
            - --no-directory
            {{- end }}
            - --namespace={{ .Values.tokenNamespace }}
            - --admin-listen=[::]:9090
          env:
            - name: RUST_LOG
              value: {{ toJson .Values.log.level }}
            - name: ACE_PROXY_LOG_FORMAT
              value: {{ toJson .Values.log.format }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: admin
              containerPort: 9090
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- range $name, $_ := $volumes }}
            - name: {{ $name }}
              mountPath: /etc/ace-proxy/{{ $name }}
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- range $name, $source := $volumes }}
        - name: {{ $name }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
