# Eight Pods of one GPU, packed onto two nodes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  replicas: 8
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
      annotations:
        dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
        cliquet.dev/domain-scope: workload
    spec:
      containers:
        - name: worker
          image: lab.test/busybox:1
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 1}
