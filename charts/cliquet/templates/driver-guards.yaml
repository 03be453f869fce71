{{- if include "cliquet.hasOwnDriver" . }}
{{- if lookup "resource.k8s.io/v1" "DeviceClass" "" "compute-domain-daemon.nvidia.com" }}
{{- fail "NVIDIA's ComputeDomain driver is on in this cluster, and the two cannot share a node. Set resources.computeDomains.enabled=false in NVIDIA's chart first, or draDriver.computeDomains.enabled=false in the GPU Operator's; running jobs go on. Or set nodes.driver=nvidia to place beside it. See docs/migrating.md" }}
{{- end }}
{{- /* Argo CD renders with no cluster to look anything up in. A hook then makes the same check. */}}
{{- if not (include "cliquet.seesCluster" .) }}
{{- $rule := dict "apiGroups" (list "resource.k8s.io") "resources" (list "deviceclasses") "verbs" (list "get") }}
{{ include "cliquet.hookJob" (list . "rival-guard" "pre-install,pre-upgrade" (list $rule) (list "--check-no-rival")) }}
{{- end }}
{{- else }}
{{- range $key, $isSet := dict "isolation=channel" (eq .Values.isolation "channel") "imex.mode=hostManaged" (eq .Values.imex.mode "hostManaged") "imex.mutualTLS=true" .Values.imex.mutualTLS }}
{{- if $isSet }}
{{- printf "%s needs nodes.driver=cliquet. With nodes.driver=nvidia, IMEX is set up in NVIDIA's chart" $key | fail }}
{{- end }}
{{- end }}
{{- if or (not (include "cliquet.seesCluster" .)) (lookup "apps/v1" "DaemonSet" .Release.Namespace "cliquet-plugin") }}
{{- $rule := dict "apiGroups" (list "cliquet.dev") "resources" (list "cliques" "fabricnodes") "verbs" (list "list") }}
{{ include "cliquet.hookJob" (list . "driver-guard" "pre-upgrade" (list $rule) (list "--check-no-imex")) }}
{{- end }}
{{- end }}
