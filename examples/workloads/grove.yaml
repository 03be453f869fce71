# Two replicas of a scaling group, each a domain of a leader and three workers.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: moe
spec:
  replicas: 1
  template:
    cliques:
      - name: leader
        annotations:
          dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
          cliquet.dev/domain-scope: replica
        spec:
          roleName: leader
          replicas: 1
          podSpec:
            containers:
              - name: worker
                image: lab.test/busybox:1
                command: [sleep, infinity]
                resources:
                  limits: {nvidia.com/gpu: 4}
      - name: worker
        annotations:
          dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
          cliquet.dev/domain-scope: replica
        spec:
          roleName: worker
          replicas: 3
          podSpec:
            containers:
              - name: worker
                image: lab.test/busybox:1
                command: [sleep, infinity]
                resources:
                  limits: {nvidia.com/gpu: 4}
    podCliqueScalingGroups:
      - name: decode
        cliqueNames: [leader, worker]
        replicas: 2
        minAvailable: 1
