# The lab checks the right to set an owner reference, which NVIDIA's chart does not give its daemon.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-nvidia-daemon}
rules:
  - {apiGroups: [resource.nvidia.com], resources: [computedomaincliques], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-nvidia-daemon}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-nvidia-daemon}
subjects:
  - {kind: ServiceAccount, name: compute-domain-daemon-service-account, namespace: nvidia}
