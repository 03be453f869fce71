# All that one customer needs. Apply it in the customer's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: customer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: customer}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: racks
spec:
  hard:
    # Its GPUs. Its domains also get no more nodes than that, which here is two nodes.
    requests.nvidia.com/gpu: 8
    # Its domains.
    count/computedomains.resource.nvidia.com: 3
    # Its Pods with a channel.
    compute-domain-default-channel.nvidia.com.deviceclass.resource.k8s.io/devices: 8
