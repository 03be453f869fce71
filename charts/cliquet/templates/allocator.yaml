{{- $this := list . "allocator" }}
{{- include "cliquet.account" (append $this (list "Role" "ClusterRole")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cliquet-allocator], verbs: [get, update]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [cliquet-allocator], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cliquet-usage], verbs: [get, patch]}
---
# The allocator keeps each namespace's totals here, for the next leader.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cliquet.metadata" (list . "usage") | nindent 2 }}
---
# It has no rights. Kubernetes makes its token, so that the chart renders alike each time.
{{ include "cliquet.account" (list . "meter" list) }}
automountServiceAccountToken: false
---
# Whoever bears this token may read those totals as metrics.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  {{- include "cliquet.metadata" (list . "meter") | nindent 2 }}
  annotations: {kubernetes.io/service-account.name: cliquet-meter}
---
# The allocator fills it once a domain uses mutual TLS.
apiVersion: v1
kind: Secret
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
---
{{ include "cliquet.budget" $this }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.clusterMetadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # To replace outdated daemons, and for a drain that ignores disruption budgets.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [delete]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, devicetaintrules, resourceslices], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
  {{- if (.Values.gangs).provisioningClass }}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch, create]}
  {{- end }}
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [cliquet.dev], resources: [cliques, gangs, moves], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [cliquet.dev], resources: [drains, fabricnodes], verbs: [list, watch]}
  - {apiGroups: [cliquet.dev], resources: [fleets], resourceNames: [cliquet], verbs: [get, create, patch]}
  {{- if include "cliquet.hasOwnDriver" . }}
  # Beside NVIDIA's driver these are for it and the scheduler to write.
  - {apiGroups: [resource.nvidia.com], resources: [computedomains/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create, patch, delete]}
  # Kubernetes 1.36 and later ask for `binding` as well.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  # To remove what NVIDIA's driver has left.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch, patch, delete]}
  - {apiGroups: [resource.nvidia.com], resources: [computedomaincliques], verbs: [list, watch, delete]}
  {{- end }}
  # The workloads whose sizes are read.
  {{- include "cliquet.workloadRules" (list . "[list, watch]") | trim | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cliquet.workloadMetadata" $this | nindent 2 }}
spec:
  replicas: {{ .Values.allocator.replicas }}
  selector:
    matchLabels:
      {{- include "cliquet.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "cliquet.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "cliquet.controlPod" $this | nindent 6 }}
      containers:
        - {{ include "cliquet.container" $this | indent 10 | trim }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          args:
            - --probes=[::]:8080
            - --meter-token=/var/run/cliquet/meter/token
            {{- if not (include "cliquet.hasOwnDriver" .) }}
            - --driver=nvidia
            {{- end }}
            - --isolation={{ include "cliquet.isHostManaged" . | empty | ternary .Values.isolation "channel" }}
            - --schedulers={{ join "," .Values.webhook.schedulers }}
            - --imex-mutual-tls={{ .Values.imex.mutualTLS }}
            {{- with .Values.workloadKinds }}
            - {{ toJson . | printf "--workload-kinds=%s" | quote }}
            {{- end }}
            {{- with .Values.gangs }}
            {{- with .scope }}
            - --gang={{ . }}
            {{- end }}
            {{- with .within }}
            - --within={{ . }}
            {{- end }}
            {{- with .networkLevels }}
            - --network-levels={{ join "," . }}
            {{- end }}
            {{- with .provisioningClass }}
            - --provisioning-class={{ . }}
            {{- end }}
            - --exclusive={{ .exclusive | default false }}
            {{- end }}
            {{- /* With --reuse-values from an earlier release, any of these may be missing. */}}
            {{- range $key, $value := .Values.recovery }}
            {{- $flag := eq $key "policy" | ternary "recovery" (kebabcase $key) }}
            - {{ kindIs "slice" $value | ternary $value (list $value) | join "," | printf "--%s=%s" $flag | quote }}
            {{- end }}
            {{- with .Values.allocator }}
            - --preemption={{ .preemption }}
            - --backfill-patience={{ .backfillPatience }}
            {{- with .starvationPatience }}
            - --starvation-patience={{ . }}
            {{- end }}
            {{- with .repacksPerHour }}
            - --repacks-per-hour={{ . }}
            {{- end }}
            - --reservation-timeout={{ .reservationTimeout }}
            - --bind-deadline={{ .bindDeadline }}
            - --nodes-per-clique={{ .nodesPerClique }}
            - --writes-per-second={{ .writesPerSecond }}
            {{- end }}
          {{- include "cliquet.probes" $this | nindent 10 }}
          {{- include "cliquet.unprivileged" $this | nindent 10 }}
          volumeMounts:
            - {name: cliquet-meter, mountPath: /var/run/cliquet/meter, readOnly: true}
            {{- include "cliquet.extra" (append $this "extraVolumeMounts") | nindent 12 }}
      volumes:
        - {name: cliquet-meter, secret: {secretName: cliquet-meter, optional: true}}
        {{- include "cliquet.extra" (append $this "extraVolumes") | nindent 8 }}
