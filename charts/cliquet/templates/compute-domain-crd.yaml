{{- /* NVIDIA's chart or the GPU Operator may own this one, and from the folder crds Helm 4 would fail on it. */}}
{{- $crd := .Files.Get "files/computedomains.yaml" | fromYaml }}
{{- $existing := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- if or (not $existing) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing) .Release.Name) }}
{{- /* Deleting it would delete every ComputeDomain. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $crd.metadata "annotations" $keep }}
{{- toYaml $crd }}
{{- end }}
