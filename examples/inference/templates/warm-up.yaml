# A hook in the domain of prefill. It fails without its channel.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-warm-up
  annotations:
    helm.sh/hook: pre-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations:
        dra.nvcf.nvidia.io/required-nvlink-domain-index: {{ quote .Values.stages.prefill.index }}
    spec:
      restartPolicy: Never
      containers:
        - name: warm-up
          image: {{ quote .Values.image }}
          command: [ls, /dev/nvidia-caps-imex-channels]
          resources:
            limits: {nvidia.com/gpu: 1}
