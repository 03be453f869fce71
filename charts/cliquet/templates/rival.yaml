{{- if lookup "resource.k8s.io/v1" "DeviceClass" "" "compute-domain-daemon.nvidia.com" }}
{{- fail "NVIDIA's ComputeDomain driver is on in this cluster, and the two cannot share a node. Set resources.computeDomains.enabled=false in NVIDIA's chart first, or draDriver.computeDomains.enabled=false in the GPU Operator's; running jobs go on. See docs/migrating.md" }}
{{- end }}
{{- /* Argo CD renders with no cluster to look anything up in. A hook then makes the same check. */}}
{{- if not (include "cliquet.seesCluster" .) }}
{{- $rule := dict "apiGroups" (list "resource.k8s.io") "resources" (list "deviceclasses") "verbs" (list "get") }}
{{ include "cliquet.hookJob" (list . "rival-guard" "pre-install,pre-upgrade" (list $rule) (list "--check-no-rival")) }}
{{- end }}
