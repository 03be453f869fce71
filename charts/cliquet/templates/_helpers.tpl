{{/* Each takes a list of the root context and a component's name. */}}

{{- define "cliquet.selector" -}}
app.kubernetes.io/name: cliquet
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "cliquet.clusterMetadata" -}}
name: cliquet-{{ index . 1 }}
labels:
  {{- include "cliquet.selector" . | nindent 2 }}
  app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
  app.kubernetes.io/version: {{ (index . 0).Chart.AppVersion | quote }}
{{- end }}

{{- define "cliquet.metadata" -}}
namespace: {{ (index . 0).Release.Namespace | quote }}
{{ include "cliquet.clusterMetadata" . }}
{{- end }}

{{/* A component's service account, bound to the roles of its name. The third item lists their kinds. */}}
{{- define "cliquet.account" -}}
{{- $name := index . 1 -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cliquet.metadata" . | nindent 2 }}
{{- range index . 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  {{- include (eq . "Role" | ternary "cliquet.metadata" "cliquet.clusterMetadata") $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: cliquet-{{ $name }}}
subjects:
  - {kind: ServiceAccount, name: cliquet-{{ $name }}, namespace: {{ (index $ 0).Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{- define "cliquet.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "cliquet.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "cliquet.selector" . | nindent 6 }}
{{- end }}

{{/* The fields that every container has. It ends in `env`, which a caller may continue. */}}
{{- define "cliquet.container" -}}
{{- $root := index . 0 -}}
{{- $name := index . 1 -}}
name: {{ $name }}
image: {{ printf "%s:%s" $root.Values.image.repository ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
command: [/usr/local/bin/cliquet-{{ $name }}]
resources: {{ toJson (get $root.Values $name).resources }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - {name: CLIQUET_LOG, value: {{ $root.Values.logLevel }}}
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  {{- if and ($root.Values.tracing).endpoint (ne $name "daemon") }}
  - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote $root.Values.tracing.endpoint }}}
  {{- end }}
{{- end }}

{{- define "cliquet.probes" -}}
ports: [{name: metrics, containerPort: 8080}]
startupProbe: {httpGet: {path: /readyz, port: 8080}, periodSeconds: 1, failureThreshold: 600}
readinessProbe: {httpGet: {path: /readyz, port: 8080}, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: 8080}, timeoutSeconds: 5, failureThreshold: 6}
{{- end }}

{{- define "cliquet.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The Pod fields of the webhook and the allocator. */}}
{{- define "cliquet.controlPod" -}}
{{- $values := get (index . 0).Values (index . 1) -}}
serviceAccountName: cliquet-{{ index . 1 }}
priorityClassName: system-cluster-critical
imagePullSecrets: {{ toJson (index . 0).Values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "cliquet.selector" . | nindent 8 }}
{{- end }}

{{/* The Pod fields of the plugin and the daemon. It ends in `volumes`, which a caller continues. */}}
{{- define "cliquet.nodePod" -}}
{{- $values := (index . 0).Values -}}
priorityClassName: system-node-critical
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
{{- with $values.nodes.selector }}
# Kubernetes removes a DaemonSet's Pod from a node that stops matching, which must not happen under a job.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            {{- range $key, $value := . }}
            - {key: {{ quote $key }}, operator: In, values: [{{ quote $value }}]}
            {{- end }}
        - matchExpressions:
            - {key: cliquet.dev/in-use, operator: Exists}
{{- end }}
tolerations: {{ toJson $values.nodes.tolerations }}
volumes:
  - {name: driver-parent, hostPath: {path: {{ $values.driverRoot | clean | dir | quote }}, type: DirectoryOrCreate}}
  - {name: host-proc, hostPath: {path: /proc, type: Directory}}
  - {name: socket, hostPath: {path: /run/cliquet, type: DirectoryOrCreate}}
{{- end }}

{{- define "cliquet.driverFlag" -}}
{{ printf "/driver/%s" (.Values.driverRoot | clean | base) | clean | printf "--driver-root=%s" | quote }}
{{- end }}

{{- define "cliquet.nodeMounts" -}}
# NVML and IMEX open the GPU devices, and read files of /proc that are hidden from other containers.
securityContext: {privileged: true, readOnlyRootFilesystem: {{ eq (index . 1) "plugin" }}}
volumeMounts:
  # A driver container mounts its root anew at each start, which shows only through the folder above it.
  - {name: driver-parent, mountPath: /driver, readOnly: true, mountPropagation: HostToContainer}
  - {name: host-proc, mountPath: /host-proc, readOnly: true}
  - {name: socket, mountPath: /run/cliquet}
{{- end }}

{{/* Takes the root context, and is empty for false. */}}
{{- define "cliquet.isHostManaged" -}}
{{ if eq (.Values.imex.mode | default "") "hostManaged" }}true{{ end }}
{{- end }}
