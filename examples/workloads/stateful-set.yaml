# Six Pods, split by ordinal into a domain of four and a domain of two.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shards
spec:
  replicas: 6
  selector:
    matchLabels: {app: shards}
  template:
    metadata:
      labels: {app: shards}
      annotations:
        dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
        cliquet.dev/segment-size: "4"
    spec:
      containers:
        - name: worker
          image: lab.test/busybox:1
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 4}
