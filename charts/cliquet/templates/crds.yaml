{{- /*
Helm installs the folder crds once, and refuses to adopt what it put there. So a hook applies those that are outdated.
Argo CD renders with no cluster to look anything up in, and runs the hook for all.
*/}}
{{- $outdated := list }}
{{- range list "crds/cliques.yaml" "crds/fabricnodes.yaml" "files/computedomains.yaml" }}
{{- $crd := $.Files.Get . | fromYaml }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live }}
{{- $isShared := hasPrefix "files/" . }}
{{- $isReleased := and (eq $release $.Release.Name) (eq (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $live) $.Release.Namespace) }}
{{- /* NVIDIA's chart or the GPU Operator may own that one, and only ours has this column. */}}
{{- $isAnothers := and $isShared $live (or (toJson $live.spec | contains `"name":"Placed"` | not)
  (and $release (not $isReleased) (ne (dig "metadata" "labels" "app.kubernetes.io/name" "" $live) "cliquet"))) }}
{{- /* It is rendered here, because from the folder crds Helm 4 would fail on NVIDIA's. */}}
{{- $isRendered := and $isShared (not $isAnothers) (include "cliquet.seesCluster" $) (or (not $live) $isReleased) }}
{{- if $isRendered }}
---
{{ toYaml $crd }}
{{- end }}
{{- $differs := and $live (ne (toJson $crd.spec.versions) (toJson $live.spec.versions)) }}
{{- if and (not $isAnothers) (or $differs (not (or $live $isRendered))) }}
{{- $outdated = toJson $crd | replace "$" "$$" | print "--apply-crd=" | append $outdated }}
{{- end }}
{{- end }}
{{- with $outdated }}
{{- $names := list "cliques.cliquet.dev" "fabricnodes.cliquet.dev" "computedomains.resource.nvidia.com" }}
{{- $rule := dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "resourceNames" $names "verbs" (list "get" "create" "patch") }}
{{ include "cliquet.hookJob" (list $ "crds" "pre-install,pre-upgrade" (list $rule) .) }}
{{- end }}
