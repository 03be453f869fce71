{{- $this := list . "allocator" }}
{{- if .Values.uninstallGuard }}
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
    spec:
      restartPolicy: Never
      {{- include "cliquet.controlPod" $this | nindent 6 }}
      containers:
        - {{ include "cliquet.container" $this | indent 10 | trim }}
          args: [--identity=uninstall-guard, --check-unused]
          {{- include "cliquet.unprivileged" $this | nindent 10 }}
{{- end }}
