# Two Pods that go to another rack if theirs has no healthy node for them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trainer
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
      annotations:
        dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
        cliquet.dev/recovery: move
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: lab.test/busybox:1
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 4}
