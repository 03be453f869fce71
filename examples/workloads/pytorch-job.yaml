# One domain of a master and three workers.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: tune
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        metadata:
          annotations:
            dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
            cliquet.dev/domain-scope: workload
        spec:
          containers:
            - name: pytorch
              image: lab.test/busybox:1
              command: [sleep, infinity]
              resources:
                limits: {nvidia.com/gpu: 4}
    Worker:
      replicas: 3
      template:
        metadata:
          annotations:
            dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
            cliquet.dev/domain-scope: workload
        spec:
          containers:
            - name: pytorch
              image: lab.test/busybox:1
              command: [sleep, infinity]
              resources:
                limits: {nvidia.com/gpu: 4}
