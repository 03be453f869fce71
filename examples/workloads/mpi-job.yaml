# One domain of four workers. The launcher has no GPU and stays outside it.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
spec:
  launcherCreationPolicy: WaitForWorkersReady
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: lab.test/busybox:1
              command: [sleep, infinity]
    Worker:
      replicas: 4
      template:
        metadata:
          annotations:
            dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
            cliquet.dev/domain-scope: workload
        spec:
          containers:
            - name: worker
              image: lab.test/busybox:1
              command: [sleep, infinity]
              resources:
                limits: {nvidia.com/gpu: 4}
