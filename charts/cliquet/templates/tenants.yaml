# Whoever may view a namespace may see its domains, which `kubectl cliquet explain` reads.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.clusterMetadata" (list . "view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [get, list, watch]}
---
# Whoever may edit a namespace may install a chart that has a ComputeDomain. Its status stays the driver's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.clusterMetadata" (list . "edit") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [create, update, patch, delete, deletecollection]}
---
# The Fleet has the racks' sizes, and no name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.clusterMetadata" (list . "fleet") | nindent 2 }}
rules:
  - {apiGroups: [cliquet.dev], resources: [fleets], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cliquet.clusterMetadata" (list . "fleet") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cliquet-fleet}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
