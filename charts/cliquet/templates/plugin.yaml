{{- if include "cliquet.hasOwnDriver" . }}
{{- $this := list . "plugin" }}
{{- include "cliquet.account" (append $this (list "ClusterRole")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cliquet.clusterMetadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # To end a slow Prepare when its Pod is deleted, and to tell which claims have vanished.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [list]}
  - {apiGroups: [cliquet.dev], resources: [cliques], verbs: [list, watch]}
  - {apiGroups: [cliquet.dev], resources: [fabricnodes], verbs: [list, watch, create, update]}
---
# RBAC cannot say "its own node's", so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "cliquet.clusterMetadata" $this | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [cliquet.dev], apiVersions: ["*"], resources: [fabricnodes], operations: [CREATE, UPDATE]}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: is-the-plugin
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:cliquet-plugin'
  variables:
    - name: written
      expression: "[dyn(object), dyn(oldObject)].filter(it, it != null)"
    - name: own
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
  validations:
    - expression: "variables.written.all(it, (request.kind.kind == 'FabricNode' ? it.metadata.name : it.spec.?nodeName.orValue('')) in variables.own)"
      message: cliquet-plugin may write only the objects of its own node
    - expression: "request.kind.kind == 'FabricNode' || variables.written.all(it, it.spec.driver == 'compute-domain.nvidia.com')"
      message: cliquet-plugin may write only the slices of its own driver
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "cliquet.clusterMetadata" $this | nindent 2 }}
spec:
  policyName: cliquet-plugin
  validationActions: [Deny]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "cliquet.workloadMetadata" $this | nindent 2 }}
spec:
  # Running jobs do not need the plugin.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
  selector:
    matchLabels:
      {{- include "cliquet.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "cliquet.podMetadata" $this | nindent 6 }}
    spec:
      {{- $registry := printf "%s/plugins_registry" .Values.kubeletRoot | clean | quote }}
      {{- $own := printf "%s/plugins/compute-domain.nvidia.com" .Values.kubeletRoot | clean | quote }}
      {{- include "cliquet.nodePod" $this | nindent 6 }}
        - {name: registry, hostPath: {path: {{ $registry }}, type: Directory}}
        - {name: own, hostPath: {path: {{ $own }}, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: {{ quote .Values.cdiRoot }}, type: DirectoryOrCreate}}
      containers:
        - {{ include "cliquet.container" $this | indent 10 | trim }}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          args:
            - run
            - --probes=[::]:8080
            - --cdi-folder=/cdi
            - --host-proc=/host-proc
            - {{ include "cliquet.driverFlag" . }}
            - {{ printf "--kubelet-folder=%s" .Values.kubeletRoot | quote }}
            {{- if include "cliquet.isHostManaged" . }}
            - {{ printf "--host-imex-socket=%s" .Values.imex.hostSocketPath | quote }}
            {{- end }}
          {{- include "cliquet.probes" $this | nindent 10 }}
          {{- include "cliquet.nodeMounts" $this | nindent 10 }}
            - {name: registry, mountPath: {{ $registry }}}
            - {name: own, mountPath: {{ $own }}}
            - {name: cdi, mountPath: /cdi}
{{- end }}
