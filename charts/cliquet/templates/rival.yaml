{{- if lookup "resource.k8s.io/v1" "DeviceClass" "" "compute-domain-daemon.nvidia.com" }}
{{- fail "NVIDIA's ComputeDomain driver is on in this cluster, and the two cannot share a node. Set resources.computeDomains.enabled=false in NVIDIA's chart first; running jobs go on. See docs/migrating.md" }}
{{- end }}
