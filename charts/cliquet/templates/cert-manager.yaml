{{- with .Values.webhook.tls }}
{{- if .certManager.enabled }}
{{- if not .certManager.issuerRef }}
# A CA between the two, so that renewing the serving certificate does not change what the API server trusts.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "cliquet.metadata" (list $ "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "cliquet.metadata" (list $ "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: cliquet-ca
  duration: 87600h
  secretName: cliquet-ca
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: cliquet-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "cliquet.metadata" (list $ "ca") | nindent 2 }}
spec:
  ca: {secretName: cliquet-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "cliquet.metadata" (list $ "webhook") | nindent 2 }}
spec:
  dnsNames: [{{ printf "cliquet-webhook.%s.svc" $.Release.Namespace | quote }}]
  secretName: {{ .existingSecret | default "cliquet-webhook-tls" | quote }}
  issuerRef: {{ .certManager.issuerRef | default (dict "kind" "Issuer" "name" "cliquet-ca") | toJson }}
{{- end }}
{{- end }}
