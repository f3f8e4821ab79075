{{- include "ace-proxy.defaults" . -}}
{{- /* Nothing in the pod template may depend on a live setting: changing one must restart no pod. */}}
{{- $fullname := include "ace-proxy.fullname" . }}
{{- $selector := include "ace-proxy.proxySelector" . | fromYaml }}
{{- $labels := merge dict $selector .Values.podLabels .Values.commonLabels }}
{{- $kind := include "ace-proxy.kind" . }}
{{- if eq .Values.upstream.azure.identity "workload" }}
  {{- $_ := set $labels "azure.workload.identity/use" "true" }}
{{- end }}
apiVersion: apps/v1
kind: {{ $kind }}
{{ include "ace-proxy.metadata" (dict "root" . "labels" $selector) }}
spec:
  {{- if eq $kind "Deployment" }}
  replicas: {{ int .Values.replicaCount }}
  strategy:
  {{- else }}
  updateStrategy:
  {{- end }}
    rollingUpdate:
      {{- if or .Values.hostPort .Values.hostNetwork }}
      {{- /* A new pod cannot start on a node until the old one gives up the port. */}}
      maxSurge: 0
      maxUnavailable: 1
      {{- else }}
      maxSurge: 1
      maxUnavailable: 0
      {{- end }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml $labels | nindent 8 }}
      annotations:
        {{- /* The proxy reads its namespace only at start, so a new one has to replace the pods. */}}
        {{- merge (dict "ace-proxy/token-namespace" (include "ace-proxy.tokenNamespace" .)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "ace-proxy.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      {{- /* A Service named ace-proxy would otherwise set ACE_PROXY_* variables. */}}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      securityContext:
        {{- /* Without this policy, the kubelet would go through every recording before each start. */}}
        {{- toYaml (mergeOverwrite (dict "fsGroupChangePolicy" "OnRootMismatch") .Values.podSecurityContext) | nindent 8 }}
      {{- include "ace-proxy.placement" . | nindent 6 }}
      {{- with include "ace-proxy.present" (pick .Values "topologySpreadConstraints" "hostAliases" | merge (dict "priorityClassName" (include "ace-proxy.priorityClassName" .))) }}
      {{- . | nindent 6 }}
      {{- end }}
      {{- if .Values.affinity }}
      affinity:
        {{- toYaml .Values.affinity | nindent 8 }}
      {{- else if eq $kind "Deployment" }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- toYaml $selector | nindent 20 }}
      {{- end }}
      containers:
        - name: ace-proxy
          image: {{ include "ace-proxy.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/ace-proxy/config.yaml
            {{- with .Values.workers }}
            - --workers={{ int . }}
            {{- end }}
          env:
            {{- include "ace-proxy.env" . | nindent 12 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: https
              containerPort: 8443
              {{- with .Values.hostPort }}
              hostPort: {{ int . }}
              {{- end }}
            - name: admin
              containerPort: 9090
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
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
            {{- include "ace-proxy.volumeMounts" . | nindent 12 }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        - name: config
          projected:
            {{- /* Where two sources have the same key, the later one wins. */}}
            sources:
              - secret:
                  name: {{ include "ace-proxy.filesSecretName" . | quote }}
                  optional: true
              - configMap:
                  name: {{ quote $fullname }}
              - secret:
                  name: {{ include "ace-proxy.tlsSecretName" . | quote }}
                  items:
                    - key: tls.crt
                      path: tls.crt
                    - key: tls.key
                      path: tls.key
        - name: audit
          {{- .Values.auditVolume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        - name: ace-proxy-recordings
          {{- .Values.recordingVolume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
