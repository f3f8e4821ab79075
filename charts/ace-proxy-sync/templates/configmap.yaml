{{- if eq .Values.side "management" }}
apiVersion: v1
kind: ConfigMap
{{ include "ace-proxy-sync.metadata" (dict "root" .) }}
data:
  # The cluster that the pod runs in, as its service account.
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: management
    contexts:
      - name: management
        context: {cluster: management, user: pod}
    clusters:
      - name: management
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: pod
        user:
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
{{- end }}
