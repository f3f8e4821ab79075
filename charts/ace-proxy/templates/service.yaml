{{- include "ace-proxy.defaults" . -}}
{{- $service := .Values.service }}
apiVersion: v1
kind: Service
{{ include "ace-proxy.metadata" (dict "root" . "annotations" $service.annotations) }}
spec:
  {{- include "ace-proxy.present" (pick $service "type" "externalTrafficPolicy" "loadBalancerClass" "loadBalancerSourceRanges" "ipFamilyPolicy" "ipFamilies") | nindent 2 }}
  selector:
    {{- include "ace-proxy.proxySelector" . | nindent 4 }}
  ports:
    - name: https
      port: {{ int $service.port }}
      targetPort: https
      {{- with $service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
---
# Apart from the Service above, so that a load balancer never exposes the admin port.
apiVersion: v1
kind: Service
{{ include "ace-proxy.metadata" (dict "root" . "name" (printf "%s-metrics" (include "ace-proxy.fullname" .)) "labels" (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "ace-proxy.proxySelector" . | nindent 4 }}
  ports:
    - name: admin
      port: 9090
      targetPort: admin
