# One domain of four Pods, for the items of the step train.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: sweep
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: train
            template: rank
            withSequence: {count: "4"}
    - name: rank
      metadata:
        annotations:
          dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
          cliquet.dev/domain-scope: replica
      container:
        image: lab.test/busybox:1
        command: [sleep, infinity]
        resources:
          limits: {nvidia.com/gpu: 4}
