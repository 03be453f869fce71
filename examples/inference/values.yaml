image: lab.test/busybox:1
# Each stage is one group. With no replicas it holds nothing.
stages:
  prefill: {index: 0, replicas: 2, gpus: 1}
  decode: {index: 1, replicas: 2, gpus: 2}
