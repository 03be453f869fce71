# Two replicas of a leader and a worker, each in a domain of its own.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: chat
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      metadata:
        annotations:
          dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
          cliquet.dev/domain-scope: replica
      spec:
        terminationGracePeriodSeconds: 1
        containers:
          - name: worker
            image: lab.test/busybox:1
            command: [sleep, infinity]
            resources:
              limits: {nvidia.com/gpu: 4}
