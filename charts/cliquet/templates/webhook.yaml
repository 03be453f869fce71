{{- $this := list . "webhook" }}
{{- $port := .Values.webhook.port | default 8443 | int }}
{{- $secret := .Values.webhook.tls.existingSecret | default (.Values.webhook.tls.certManager.enabled | ternary "cliquet-webhook-tls" "") }}
{{- include "cliquet.account" (append $this (empty $secret | ternary (list "Role" "ClusterRole") (list "ClusterRole"))) }}
{{- if not $secret }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [cliquet-webhook], verbs: [list, watch, patch]}
---
# The webhook fills it, so that every render of the chart is the same.
apiVersion: v1
kind: Secret
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.clusterMetadata" $this | nindent 2 }}
rules:
  {{- if not $secret }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [cliquet-webhook]
    verbs: [list, watch, patch]
  {{- end }}
  # To warn of a hand-written channel beside the index.
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [list]}
  # To number the Pods that are split into segments.
  {{- include "cliquet.workloadRules" (list . "[get]") | trim | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "cliquet.selector" $this | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: {{ $port }}}
---
{{ include "cliquet.budget" $this }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cliquet.workloadMetadata" $this | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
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
          args:
            - --listen=[::]:{{ $port }}
            - --probes=[::]:8080
            {{- if not (include "cliquet.hasOwnDriver" .) }}
            - --driver=nvidia
            {{- end }}
            - --schedulers={{ join "," .Values.webhook.schedulers }}
            - --log-labels={{ join "," .Values.webhook.logLabels }}
            {{- with (.Values.gangs).scope }}
            - --gang={{ . }}
            {{- end }}
            {{- with .Values.workloadKinds }}
            - {{ toJson . | printf "--workload-kinds=%s" | quote }}
            {{- end }}
            {{- if $secret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- else }}
            - --manage-certificates=cliquet-webhook
            {{- end }}
          # API servers go on calling for a moment after the Pod has left the Service.
          lifecycle: {preStop: {sleep: {seconds: 3}}}
          {{- include "cliquet.probes" $this | nindent 10 }}
          {{- include "cliquet.unprivileged" $this | nindent 10 }}
          {{- $mount := empty $secret | ternary list (list (dict "name" "tls" "mountPath" "/tls" "readOnly" true)) }}
          {{- $volume := empty $secret | ternary list (list (dict "name" "tls" "secret" (dict "secretName" $secret))) }}
          volumeMounts: {{ .Values.webhook.extraVolumeMounts | default list | concat $mount | default list | toJson }}
      volumes: {{ .Values.webhook.extraVolumes | default list | concat $volume | default list | toJson }}
