{{- if .Values.priorityQuota }}
# It limits nothing. Some clusters admit critical Pods only into a namespace that has one.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "cliquet.metadata" (list . "critical-pods") | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
{{- if and .Values.openshift (include "cliquet.hasOwnDriver" .) }}
---
# The daemon outlives the release, and so must its right to run.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cliquet.metadata" (list . "privileged") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "cliquet.metadata" (list . "privileged") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cliquet-privileged}
subjects:
  {{- range list "plugin" "daemon" }}
  - {kind: ServiceAccount, name: cliquet-{{ . }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
{{- end }}
