{{- /* It makes nothing, and refuses a described kind that could not work. */}}
{{- $known := dict }}
{{- range .Files.Get "files/workloads.yaml" | fromYamlArray }}{{ $_ := set $known (print .group "/" .kind) true }}{{ end }}
{{- range $position, $kind := .Values.workloadKinds }}
{{- $where := printf "workloadKinds[%d] (%s of %s)" $position .kind .group }}
{{- $labels := .labels | default dict }}
{{- if hasKey $known (print .group "/" .kind) }}{{ fail (print $where " is known already; remove it") }}{{ end }}
{{- $_ := set $known (print .group "/" .kind) true }}
{{- if and .replicas (not $labels.replica) }}{{ fail (print $where " has replicas, and needs labels.replica to tell them apart") }}{{ end }}
{{- if and (gt (len .roles) 1) (not $labels.role) }}{{ fail (print $where " has several roles, and needs labels.role to tell them apart") }}{{ end }}
{{- $names := dict }}
{{- $fields := list (list "replicas" .replicas "integer") }}
{{- range $number, $role := .roles }}
{{- if and $labels.role (or (not .name) (hasKey $names (.name | default ""))) }}
{{- fail (printf "%s: roles[%d].name is %q, and must be that role's own value of the label %s" $where $number (.name | default "") $labels.role) }}
{{- end }}
{{- $_ := set $names (.name | default "") true }}
{{- $fields = append $fields (list (printf "roles[%d].size" $number) .size "integer") }}
{{- $fields = append $fields (list (printf "roles[%d].template" $number) .template "object") }}
{{- end }}
{{- /* Where the kind is installed already, its schema says whether the fields exist. */}}
{{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" (print .plural "." .group) }}
{{- if ne .spec.names.kind $kind.kind }}{{ fail (printf "%s: the kind of %s is %s" $where .metadata.name .spec.names.kind) }}{{ end }}
{{- $root := dict }}
{{- range .spec.versions }}{{ if and .served (eq .name $kind.version) }}{{ $root = .schema.openAPIV3Schema }}{{ end }}{{ end }}
{{- if not $root }}{{ fail (printf "%s: version is %q, which the cluster does not serve" $where $kind.version) }}{{ end }}
{{- range $field := $fields }}
{{- with index $field 1 }}
{{- $schema := $root }}
{{- range splitList "." . }}
{{- $next := dig "properties" . ($schema.additionalProperties | default dict) $schema }}
{{- if and $schema (not $next) (not (get $schema "x-kubernetes-preserve-unknown-fields")) }}
{{- fail (printf "%s: %s is %q, but its schema has no field %q there" $where (first $field) (index $field 1) .) }}
{{- end }}
{{- $schema = kindIs "map" $next | ternary $next dict }}
{{- end }}
{{- if and $schema.type (ne $schema.type (last $field)) }}
{{- fail (printf "%s: %s is %q, whose type is %s and not %s" $where (first $field) . $schema.type (last $field)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
