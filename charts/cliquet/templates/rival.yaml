{{- if lookup "resource.k8s.io/v1" "DeviceClass" "" "compute-domain-daemon.nvidia.com" }}
{{- fail "NVIDIA's ComputeDomain driver is on in this cluster, and the two cannot share a node. Set resources.computeDomains.enabled=false in NVIDIA's chart first, or draDriver.computeDomains.enabled=false in the GPU Operator's; running jobs go on. See docs/migrating.md" }}
{{- end }}
{{- define "cliquet.rivalGuardMetadata" -}}
{{ include (index . 1) (list (index . 0) "rival-guard") }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ index . 2 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- /* Argo CD renders with no cluster to look anything up in. A hook then makes the same check. */}}
{{- if not (lookup "v1" "Namespace" "" "kube-system") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cliquet.rivalGuardMetadata" (list . "cliquet.metadata" 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.rivalGuardMetadata" (list . "cliquet.clusterMetadata" 0) | nindent 2 }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cliquet.rivalGuardMetadata" (list . "cliquet.clusterMetadata" 0) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cliquet-rival-guard}
subjects:
  - {kind: ServiceAccount, name: cliquet-rival-guard, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "cliquet.rivalGuardMetadata" (list . "cliquet.metadata" 1) | nindent 2 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 300
  template:
    {{- include "cliquet.hookTemplate" (list . "cliquet-rival-guard" "cliquet-allocator" (list "--identity=rival-guard" "--check-no-rival")) | nindent 4 }}
{{- end }}
