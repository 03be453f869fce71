# Whoever may view a namespace may see its domains, which `kubectl cliquet explain` reads.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.clusterMetadata" (list . "view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [get, list, watch]}
