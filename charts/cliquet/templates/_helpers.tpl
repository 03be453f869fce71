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

{{/* That of a Deployment or a DaemonSet. A third item adds annotations. */}}
{{- define "cliquet.workloadMetadata" -}}
{{- $values := get (index . 0).Values (index . 1) -}}
{{- $own := dict "annotations" (slice . 2 | first | default dict) | merge (include "cliquet.metadata" . | fromYaml) -}}
{{ pick $values "labels" "annotations" | deepCopy | merge $own | toYaml }}
{{- end }}

{{- define "cliquet.podMetadata" -}}
{{- $values := get (index . 0).Values (index . 1) -}}
labels: {{ $values.podLabels | default dict | merge (include "cliquet.selector" . | fromYaml) | toJson }}
{{- with $values.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Continues a list with the component's value that the third item names. */}}
{{- define "cliquet.extra" -}}
{{- range get (get (index . 0).Values (index . 1)) (index . 2) | default list }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The component's own securityContext, laid over the third item. */}}
{{- define "cliquet.securityContext" -}}
securityContext: {{ (get (index . 0).Values (index . 1)).securityContext | default dict | deepCopy | mergeOverwrite (index . 2) | toJson }}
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

{{/* The fields that every container has. A third item names another program. It ends in `env`, which a caller may continue. */}}
{{- define "cliquet.container" -}}
{{- $root := index . 0 -}}
{{- $name := index . 1 -}}
name: {{ $name }}
{{- with $root.Values.image }}
image: {{ printf "%s:%s%s" .repository (.tag | default $root.Chart.AppVersion) (empty .digest | ternary "" (print "@" .digest)) | quote }}
{{- end }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
command: [/usr/local/bin/{{ slice . 2 | first | default (print "cliquet-" $name) }}]
resources: {{ toJson (get $root.Values $name).resources }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - {name: CLIQUET_LOG, value: {{ $root.Values.logLevel }}}
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  {{- if and $root.Values.tracing.endpoint (ne $name "daemon") }}
  - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote $root.Values.tracing.endpoint }}}
  {{- end }}
  {{- include "cliquet.extra" (list $root $name "extraEnv") | replace "\n" "\n  " }}
{{- end }}

{{- define "cliquet.probes" -}}
ports: [{name: metrics, containerPort: 8080}]
startupProbe: {httpGet: {path: /readyz, port: 8080}, periodSeconds: 1, failureThreshold: 600}
readinessProbe: {httpGet: {path: /readyz, port: 8080}, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: 8080}, timeoutSeconds: 5, failureThreshold: 6}
{{- end }}

{{- define "cliquet.unprivileged" -}}
{{- $context := dict "runAsNonRoot" true "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true
  "capabilities" (dict "drop" (list "ALL")) "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- /* OpenShift chooses the uid itself, and a container's would override the Pod's. */ -}}
{{- if not (or (index . 0).Values.openshift (hasKey ((get (index . 0).Values (index . 1)).podSecurityContext | default dict) "runAsUser")) }}
{{- $_ := set $context "runAsUser" 65532 }}
{{- end -}}
{{ include "cliquet.securityContext" (append . $context) }}
{{- end }}

{{/* The fields that every Pod has. */}}
{{- define "cliquet.pod" -}}
imagePullSecrets: {{ toJson (index . 0).Values.image.pullSecrets }}
{{- with (get (index . 0).Values (index . 1)).podSecurityContext }}
securityContext: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Those of a Pod that may run on any node. */}}
{{- define "cliquet.freePod" -}}
{{- $values := get (index . 0).Values (index . 1) -}}
{{ include "cliquet.pod" . }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- with $values.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The Pod of a hook, which takes after the allocator. It takes the root context, a service account, a program and its arguments. */}}
{{- define "cliquet.hookPod" -}}
{{- $root := index . 0 -}}
{{- $this := list $root "allocator" -}}
restartPolicy: Never
serviceAccountName: {{ index . 1 }}
{{ include "cliquet.freePod" $this }}
volumes: {{ $root.Values.allocator.extraVolumes | toJson }}
containers:
  - {{ include "cliquet.container" (append $this (index . 2)) | indent 4 | trim }}
    args: {{ index . 3 | toJson }}
    volumeMounts: {{ $root.Values.allocator.extraVolumeMounts | toJson }}
    {{- include "cliquet.unprivileged" $this | nindent 4 }}
{{- end }}

{{/* The same in a Job. */}}
{{- define "cliquet.hookTemplate" -}}
metadata:
  labels: {{ (index . 0).Values.allocator.podLabels | toJson }}
  annotations: {{ (index . 0).Values.allocator.podAnnotations | toJson }}
spec:
  {{- include "cliquet.hookPod" . | nindent 2 }}
{{- end }}

{{/* A hook with rights of its own. It takes the root context, a name, Helm's events, RBAC rules and the allocator's arguments. */}}
{{- define "cliquet.hookJob" -}}
{{- $this := slice . 0 2 -}}
{{- $name := print "cliquet-" (index . 1) -}}
{{- $hook := dict "helm.sh/hook" (index . 2) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.clusterMetadata" $this | nindent 2 }}
  annotations: {{ toJson $hook }}
rules: {{ index . 3 | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cliquet.clusterMetadata" $this | nindent 2 }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote (first .).Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed") $hook | toJson }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 300
  template:
    {{- include "cliquet.hookTemplate" (list (first .) $name "cliquet-allocator" (append (index . 4) (print "--identity=" $name))) | nindent 4 }}
{{- end }}

{{/* Takes the root context, and is empty for false. */}}
{{- define "cliquet.seesCluster" -}}
{{ if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end }}

{{/* The Pod fields of the webhook and the allocator. */}}
{{- define "cliquet.controlPod" -}}
serviceAccountName: cliquet-{{ index . 1 }}
priorityClassName: {{ (get (index . 0).Values (index . 1)).priorityClassName | default "system-cluster-critical" | quote }}
{{ include "cliquet.freePod" . }}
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
serviceAccountName: cliquet-{{ index . 1 }}
priorityClassName: {{ (get $values (index . 1)).priorityClassName | default "system-node-critical" | quote }}
{{ include "cliquet.pod" . }}
{{- /* A null removes a default, but with --reuse-values it stays. */}}
{{- $selector := dict }}
{{- range $key, $value := $values.nodes.selector }}{{ if kindIs "string" $value }}{{ $_ := set $selector $key $value }}{{ end }}{{ end }}
{{- with $selector }}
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
  {{- include "cliquet.extra" (append . "extraVolumes") | replace "\n" "\n  " }}
{{- end }}

{{- define "cliquet.driverFlag" -}}
{{ printf "/driver/%s" (.Values.driverRoot | clean | base) | clean | printf "--driver-root=%s" | quote }}
{{- end }}

{{- define "cliquet.nodeMounts" -}}
# NVML and IMEX open the GPU devices, and read files of /proc that are hidden from other containers.
{{ include "cliquet.securityContext" (dict "privileged" true "readOnlyRootFilesystem" (eq (index . 1) "plugin") | append .) }}
volumeMounts:
  # A driver container mounts its root anew at each start, which shows only through the folder above it.
  - {name: driver-parent, mountPath: /driver, readOnly: true, mountPropagation: HostToContainer}
  - {name: host-proc, mountPath: /host-proc, readOnly: true}
  - {name: socket, mountPath: /run/cliquet}
  {{- include "cliquet.extra" (append . "extraVolumeMounts") | replace "\n" "\n  " }}
{{- end }}

{{/* Takes the root context, and is empty for false. */}}
{{- define "cliquet.isHostManaged" -}}
{{ if eq .Values.imex.mode "hostManaged" }}true{{ end }}
{{- end }}

{{/* Takes the root context, and is empty beside NVIDIA's driver. With --reuse-values from an earlier release the value is missing. */}}
{{- define "cliquet.hasOwnDriver" -}}
{{ if ne (.Values.nodes.driver | default "cliquet") "nvidia" }}true{{ end }}
{{- end }}

{{/* Every kind of workload, built in or described, as a JSON list. */}}
{{- define "cliquet.kinds" -}}
{{- $kinds := .Files.Get "files/workloads.yaml" | fromYamlArray }}
{{- range .Values.workloadKinds }}
{{- $kinds = append $kinds (dict "group" .group "kind" .kind "plural" .plural "sized" true) }}
{{- end }}
{{- toJson $kinds }}
{{- end }}

{{/* The rules that let a component read the workloads that have a size. It takes the root and the verbs. */}}
{{- define "cliquet.workloadRules" -}}
{{- range include "cliquet.kinds" (index . 0) | fromJsonArray }}
{{- if .sized }}
- {apiGroups: [{{ quote .group }}], resources: [{{ quote .plural }}], verbs: {{ index $ 1 }}}
{{- end }}
{{- end }}
{{- end }}
