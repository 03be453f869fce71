# Two domains of four Pods, one for each instance of the role prefill.
apiVersion: workloads.x-k8s.io/v1alpha2
kind: RoleBasedGroup
metadata:
  name: serve
spec:
  roles:
    - name: prefill
      replicas: 2
      leaderWorkerPattern:
        size: 4
        template:
          metadata:
            annotations:
              dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
              cliquet.dev/domain-scope: replica
          spec:
            containers:
              - name: engine
                image: lab.test/busybox:1
                command: [sleep, infinity]
                resources:
                  limits: {nvidia.com/gpu: 4}
