# Two Jobs of four Pods, each in a domain of its own.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: pretrain
spec:
  replicatedJobs:
    - name: rack
      replicas: 2
      template:
        spec:
          parallelism: 4
          completions: 4
          template:
            metadata:
              annotations:
                dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
                cliquet.dev/domain-scope: replica
            spec:
              restartPolicy: Never
              containers:
                - name: worker
                  image: lab.test/busybox:1
                  command: [sleep, infinity]
                  resources:
                    limits: {nvidia.com/gpu: 4}
