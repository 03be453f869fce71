# Two domains of two Slurm nodes each.
apiVersion: slinky.slurm.net/v1beta1
kind: NodeSet
metadata:
  name: slurm
spec:
  controllerRef: {name: slurm}
  replicas: 4
  template:
    metadata:
      annotations:
        dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
        cliquet.dev/segment-size: "2"
  slurmd:
    image: lab.test/busybox:1
    command: [sleep, infinity]
    resources:
      limits: {nvidia.com/gpu: 4}
