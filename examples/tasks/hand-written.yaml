# A job as it is written for NVIDIA's driver, with a ComputeDomain of its own.
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: trainer
spec:
  numNodes: 0
  channel:
    resourceClaimTemplate: {name: trainer-channel}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trainer
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
    spec:
      terminationGracePeriodSeconds: 1
      resourceClaims: [{name: channel, resourceClaimTemplateName: trainer-channel}]
      containers:
        - name: worker
          image: lab.test/busybox:1
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 4}
            claims: [{name: channel}]
