# Two Pods of a whole node each, in one rack.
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
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: lab.test/busybox:1
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 4}
