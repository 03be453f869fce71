{{- $values := .Values.monitoring }}
{{- define "cliquet.monitoringMetadata" -}}
{{ include "cliquet.metadata" . }}
  {{- range $key, $value := (index . 0).Values.monitoring.labels }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
{{- end }}
{{- if $values.podMonitors }}
{{- range list "webhook" "allocator" (include "cliquet.hasOwnDriver" . | empty | ternary "" "plugin") | compact }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "cliquet.monitoringMetadata" (list $ .) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cliquet.selector" (list $ .) | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # One of NVIDIA's metrics has the label `node` itself.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
---
# The Operator drops a whole PodMonitor whose Secret it cannot read, so the meter has its own.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "cliquet.monitoringMetadata" (list . "meter") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cliquet.selector" (list . "allocator") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics/namespaces
      authorization: {credentials: {name: cliquet-meter, key: token}}
      # The Operator's own label `namespace` would replace the meter's.
      honorLabels: true
{{- end }}
{{- if $values.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "cliquet.monitoringMetadata" (list . "alerts") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $values.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cliquet.monitoringMetadata" (list . "dashboard") | nindent 2 }}
    {{- if not (hasKey $values.labels "grafana_dashboard") }}
    grafana_dashboard: "1"
    {{- end }}
data:
  cliquet.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
