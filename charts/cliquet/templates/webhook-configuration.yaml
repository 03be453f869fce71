{{- define "cliquet.podRule" -}}
# A later webhook may add a GPU container, or Kueue's gates.
reinvocationPolicy: IfNeeded
timeoutSeconds: 5
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
{{- end }}
{{- define "cliquet.hook" -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service: {name: cliquet-webhook, namespace: {{ quote (index . 0).Release.Namespace }}, path: {{ index . 1 }}}
  {{- with (index . 0).Values.webhook.tls.caBundle }}
  caBundle: {{ b64enc . }}
  {{- end }}
{{- end }}
{{- $hasIndex := "has(object.metadata.annotations) && 'dra.nvcf.nvidia.io/required-nvlink-domain-index' in object.metadata.annotations" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "cliquet.clusterMetadata" (list . "webhook") | nindent 2 }}
  {{- /* Without it AKS rewrites the selectors, and the next upgrade conflicts with that. */}}
  {{- $annotations := merge (deepCopy .Values.webhook.tls.annotations) (dict "admissions.enforcer/disabled" "true") }}
  {{- if and .Values.webhook.tls.certManager.enabled (not .Values.webhook.tls.caBundle) }}
  {{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/cliquet-webhook" .Release.Namespace) }}
  {{- end }}
  annotations: {{ toJson $annotations }}
webhooks:
  # Without its channel an annotated Pod would start and then fail, so this one fails closed. No other Pod reaches it.
  - name: index.cliquet.dev
    failurePolicy: Fail
    matchConditions:
      - {name: has-index, expression: {{ quote $hasIndex }}}
    {{- include "cliquet.podRule" . | nindent 4 }}
    {{- include "cliquet.hook" (list . "/mutate") | nindent 4 }}
  - name: prefer-clique.cliquet.dev
    failurePolicy: Ignore
    namespaceSelector:
      matchLabels: {cliquet.dev/prefer-clique: "true"}
    matchConditions:
      - {name: has-no-index, expression: {{ printf "!(%s)" $hasIndex | quote }}}
    {{- include "cliquet.podRule" . | nindent 4 }}
    {{- include "cliquet.hook" (list . "/prefer") | nindent 4 }}
  # It changes nothing, and is here only to share the others' CA. It fails open, so it blocks no one when we are down.
  - name: check.cliquet.dev
    failurePolicy: Ignore
    timeoutSeconds: 2
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
      {{- range include "cliquet.kinds" . | fromJsonArray }}
      {{- if ne .plural "pods" }}
      - {apiGroups: [{{ quote .group }}], apiVersions: ["*"], resources: [{{ quote .plural }}], operations: [CREATE, UPDATE], scope: Namespaced}
      {{- end }}
      {{- end }}
    matchConditions:
      # Only a controller would read what is said about its objects.
      - name: has-an-author
        expression: request.kind.kind == 'Pod' || !object.metadata.?ownerReferences.orValue([]).exists(it, it.?controller.orValue(false))
      # Some controllers, such as Argo's, write their status into the object many times a minute.
      - name: changes-more-than-status
        expression: >-
          request.operation == 'CREATE' || object.?spec.orValue({}) != oldObject.?spec.orValue({}) ||
          object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({}) ||
          object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
      - name: is-not-an-annotated-pod
        expression: {{ printf "request.kind.kind != 'Pod' || !(%s)" $hasIndex | quote }}
      # No two slips in the index's key can break all three of its parts.
      - name: mentions-nvlink
        expression: >-
          !(request.kind.group in ['', 'apps', 'batch']) ||
          [object, object.spec.?template.orValue({}), object.spec.?jobTemplate.orValue({}), object.spec.?jobTemplate.spec.template.orValue({})].exists(it,
            [it.?metadata.annotations.orValue({}), it.?metadata.labels.orValue({})].exists(keys,
              keys.exists(key, key.matches('(?i)dra.nvcf|required-nvlink|domain-index|^cliquet[.]dev/'))) ||
            (it.?spec.containers.orValue([]) + it.?spec.initContainers.orValue([])).exists(container,
              container.?env.orValue([]).exists(variable, variable.name == 'NCCL_MNNVL_ENABLE' && variable.?value.orValue('') == '1')))
    {{- include "cliquet.hook" (list . "/check") | nindent 4 }}
  {{- $mayClaimADomain := printf "!(%s) && %s" $hasIndex (print
    "object.spec.?resourceClaims.orValue([]).exists(it, has(it.resourceClaimTemplateName)) && object.spec.?nodeName.orValue('') == '' && "
    "!object.metadata.?ownerReferences.orValue([]).exists(it, it.kind == 'DaemonSet')") }}
  # One Pod that slipped past could strand its group, so these two fail closed.
  - name: place-namespace.cliquet.dev
    failurePolicy: Fail
    namespaceSelector:
      matchLabels: {cliquet.dev/place-claims: "true"}
    matchConditions:
      - {name: may-claim-a-domain, expression: {{ quote $mayClaimADomain }}}
    {{- include "cliquet.podRule" . | nindent 4 }}
    {{- include "cliquet.hook" (list . "/place") | nindent 4 }}
  - name: place-pod.cliquet.dev
    failurePolicy: Fail
    namespaceSelector:
      matchExpressions: [{key: cliquet.dev/place-claims, operator: NotIn, values: ["true"]}]
    matchConditions:
      - name: asks-to-be-placed
        expression: {{ printf "object.metadata.?annotations[?'cliquet.dev/placement'].orValue('').trim() == 'allocator' && %s" $mayClaimADomain | quote }}
    {{- include "cliquet.podRule" . | nindent 4 }}
    {{- include "cliquet.hook" (list . "/place") | nindent 4 }}
