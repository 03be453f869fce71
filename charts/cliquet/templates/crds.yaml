{{- /*
Helm installs the folder crds once, and refuses to adopt what it put there. So a hook applies those that are outdated.
Argo CD renders with no cluster to look anything up in, and runs the hook for all.
*/}}
{{- $outdated := list }}
{{- range list "crds/cliques.yaml" "crds/fabricnodes.yaml" "crds/gangs.yaml" "crds/moves.yaml" "crds/drains.yaml" "crds/fleets.yaml" "files/computedomains.yaml" }}
{{- $crd := $.Files.Get . | fromYaml }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live }}
{{- $isShared := hasPrefix "files/" . }}
{{- /* NVIDIA's chart or the GPU Operator may own that one, and only ours has this column. */}}
{{- $isAnothers := and $isShared $live (or (toJson $live.spec | contains `"name":"Placed"` | not)
  (and $release (ne (dig "metadata" "labels" "app.kubernetes.io/name" "" $live) "cliquet"))) }}
{{- if or $isAnothers (and $isShared (not (include "cliquet.hasOwnDriver" $))) }}
{{- else if and $isShared (not $live) (include "cliquet.seesCluster" $) }}
{{- /* From the folder crds Helm 4 would fail on NVIDIA's. As part of the release, Helm could delete it once NVIDIA's has replaced it. */}}
{{- $_ := set $crd.metadata.annotations "helm.sh/hook" "pre-install,pre-upgrade" }}
---
{{ toYaml $crd }}
{{- else if or (not $live) (ne (toJson $crd.spec.versions) (toJson $live.spec.versions)) }}
{{- $outdated = toJson $crd | replace "$" "$$" | print "--apply-crd=" | append $outdated }}
{{- end }}
{{- end }}
{{- with $outdated }}
{{- $names := list "cliques.cliquet.dev" "fabricnodes.cliquet.dev" "gangs.cliquet.dev" "moves.cliquet.dev" "drains.cliquet.dev" "fleets.cliquet.dev" "computedomains.resource.nvidia.com" }}
{{- $rule := dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "resourceNames" $names "verbs" (list "get" "create" "patch") }}
{{ include "cliquet.hookJob" (list $ "crds" "pre-install,pre-upgrade" (list $rule) .) }}
{{- end }}
