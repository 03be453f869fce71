{{- define "cliquet.hook" -}}
admissionReviewVersions: [v1]
sideEffects: None
# A later webhook may add a GPU container, or Kueue's gates.
reinvocationPolicy: IfNeeded
timeoutSeconds: 5
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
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
  {{- $annotations := deepCopy .Values.webhook.tls.annotations }}
  {{- if and .Values.webhook.tls.certManager.enabled (not .Values.webhook.tls.caBundle) }}
  {{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/cliquet-webhook" .Release.Namespace) }}
  {{- end }}
  {{- with $annotations }}
  annotations: {{ toJson . }}
  {{- end }}
webhooks:
  # Without its channel an annotated Pod would start and then fail, so this one fails closed. No other Pod reaches it.
  - name: index.cliquet.dev
    failurePolicy: Fail
    matchConditions:
      - {name: has-index, expression: {{ quote $hasIndex }}}
    {{- include "cliquet.hook" (list . "/mutate") | nindent 4 }}
  - name: prefer-clique.cliquet.dev
    failurePolicy: Ignore
    namespaceSelector:
      matchLabels: {cliquet.dev/prefer-clique: "true"}
    matchConditions:
      - {name: has-no-index, expression: {{ printf "!(%s)" $hasIndex | quote }}}
    {{- include "cliquet.hook" (list . "/prefer") | nindent 4 }}
