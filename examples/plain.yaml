# A GPU Pod without the annotation. Cliquet never sees it, and it gets no channel.
apiVersion: v1
kind: Pod
metadata:
  name: plain
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: engine
      image: lab.test/busybox:1
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: 1}
