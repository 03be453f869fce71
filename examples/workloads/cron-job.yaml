# Each run gets a domain of its own, of three Pods.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: 0 3 * * *
  jobTemplate:
    spec:
      parallelism: 3
      template:
        metadata:
          annotations:
            dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
            cliquet.dev/domain-scope: workload
        spec:
          restartPolicy: Never
          containers:
            - name: worker
              image: lab.test/busybox:1
              command: [sleep, infinity]
              resources:
                limits: {nvidia.com/gpu: 4}
