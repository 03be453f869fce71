{{- if include "cliquet.hasOwnDriver" . }}
{{- $this := list . "verify" }}
{{- $values := .Values.verify | default dict }}
# The acceptance test's Pods take room from no one, and give way to everyone.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "cliquet.clusterMetadata" $this | nindent 2 }}
value: -2000000000
preemptionPolicy: Never
---
{{ include "cliquet.account" (append $this (list "Role" "ClusterRole")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.clusterMetadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list]}
  - {apiGroups: [cliquet.dev], resources: [cliques, fabricnodes], verbs: [get, list]}
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [cliquet-webhook], verbs: [get]}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- $arguments := concat (list "verify") ($values.racks | default list) }}
  {{- with $values.image }}
  {{- $arguments = concat $arguments (list (print "--image=" .) "--") }}
  {{- /* Kubernetes would expand $(NAME), and take $$ for $. */}}
  {{- range $values.command }}{{ $arguments = replace "$" "$$" . | append $arguments }}{{ end }}
  {{- end }}
  {{- include "cliquet.hookPod" (list . "cliquet-verify" "kubectl-cliquet" $arguments) | nindent 2 }}
{{- end }}
