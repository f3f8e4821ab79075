{{- if eq .Values.side "management" }}
{{- $selector := include "ace-proxy-sync.selector" . | fromYaml }}
{{- $clusterId := required "set clusterId to the downstream cluster's id in Rancher, such as c-m-abc123" .Values.clusterId }}
{{- $kubeconfigSecret := required "set downstream.kubeconfigSecret to a Secret with the downstream cluster's kubeconfig; installing this chart there with side=downstream shows how to make one" .Values.downstream.kubeconfigSecret }}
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
        {{- merge dict $selector .Values.podLabels | toYaml | nindent 8 }}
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
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: sync
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - sync
            - --cluster-id={{ $clusterId }}
            {{- if .Values.always }}
            - --always
            {{- end }}
            - --management-kubeconfig=/etc/ace-proxy/management/kubeconfig
            - --kubeconfig=/etc/ace-proxy/downstream/{{ .Values.downstream.kubeconfigKey }}
            {{- with .Values.downstream.context }}
            - {{ printf "--context=%s" . | toJson }}
            {{- end }}
            - --namespace={{ .Values.tokenNamespace }}
            - --admin-listen=0.0.0.0:9090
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
            - name: management
              mountPath: /etc/ace-proxy/management
              readOnly: true
            - name: downstream
              mountPath: /etc/ace-proxy/downstream
              readOnly: true
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: management
          configMap:
            name: {{ include "ace-proxy-sync.fullname" . | quote }}
        - name: downstream
          secret:
            secretName: {{ quote $kubeconfigSecret }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
