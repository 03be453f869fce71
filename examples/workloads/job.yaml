# One domain of four Pods: the parallelism, or the completions that remain if those are fewer.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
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
