# A queue that only grants quota, and a Job in it. Cliquet chooses the nodes.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: racks
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: racks
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: racks
          resources: [{name: nvidia.com/gpu, nominalQuota: 16}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: racks
spec:
  clusterQueue: racks
---
apiVersion: batch/v1
kind: Job
metadata:
  name: queued
  labels: {kueue.x-k8s.io/queue-name: racks}
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    metadata:
      annotations:
        dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: lab.test/busybox:1
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 4}
