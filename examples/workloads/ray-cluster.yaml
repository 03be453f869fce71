# Two worker replicas of four hosts, each in a domain of its own. The head stays outside.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rollout
spec:
  headGroupSpec:
    template:
      spec:
        containers:
          - name: ray-head
            image: lab.test/busybox:1
            command: [sleep, infinity]
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      numOfHosts: 4
      template:
        metadata:
          annotations:
            dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
            cliquet.dev/domain-scope: replica
        spec:
          containers:
            - name: ray-worker
              image: lab.test/busybox:1
              command: [sleep, infinity]
              resources:
                limits: {nvidia.com/gpu: 4}
