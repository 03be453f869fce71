# Every TrainJob on this runtime gets one domain. The one below has four Pods.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: nvlink
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                metadata:
                  annotations:
                    dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
                    cliquet.dev/domain-scope: workload
                spec:
                  containers:
                    - name: node
                      image: lab.test/busybox:1
                      command: [sleep, infinity]
                      resources:
                        limits: {nvidia.com/gpu: 4}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: sft
spec:
  runtimeRef: {kind: TrainingRuntime, name: nvlink}
  trainer: {numNodes: 4}
