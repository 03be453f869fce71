# Three replicas of a leader and three workers, each in a domain of its own.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: chat
spec:
  replicas: 3
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      metadata:
        annotations:
          dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
          cliquet.dev/domain-scope: replica
      spec:
        containers:
          - name: worker
            image: lab.test/busybox:1
            command: [sleep, infinity]
            resources:
              limits: {nvidia.com/gpu: 4}
