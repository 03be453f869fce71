# One group of two Pods. The annotation is all that Cliquet needs: it reads the size from `replicas`.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: decode
spec:
  replicas: 2
  selector:
    matchLabels: {app: decode}
  template:
    metadata:
      labels: {app: decode}
      annotations:
        dra.nvcf.nvidia.io/required-nvlink-domain-index: "1"
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: engine
          image: lab.test/busybox:1
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 3}
