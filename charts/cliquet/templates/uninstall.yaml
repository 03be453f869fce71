{{- if and .Values.uninstallGuard (include "cliquet.hasOwnDriver" .) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "cliquet.metadata" (list . "uninstall-guard") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 120
  ttlSecondsAfterFinished: 3600
  template:
    {{- include "cliquet.hookTemplate" (list . "cliquet-allocator" "cliquet-allocator" (list "--identity=uninstall-guard" "--check-unused")) | nindent 4 }}
{{- end }}
{{- $rules := `
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, patch]}
- {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [list, patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, patch]}
- {apiGroups: [cliquet.dev], resources: [cliques, fleets, moves], verbs: [list, delete]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get]}` }}
{{ include "cliquet.hookJob" (list . "clean-up" "post-delete" (fromYamlArray $rules) (list "--clean-up")) }}
