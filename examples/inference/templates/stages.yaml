{{- range $name, $stage := .Values.stages }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
spec:
  replicas: {{ $stage.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: {{ $.Release.Name }}-{{ $name }}}
  template:
    metadata:
      labels: {app: {{ $.Release.Name }}-{{ $name }}}
      annotations:
        dra.nvcf.nvidia.io/required-nvlink-domain-index: {{ quote $stage.index }}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: engine
          image: {{ quote $.Values.image }}
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: {{ $stage.gpus }}}
{{- end }}
