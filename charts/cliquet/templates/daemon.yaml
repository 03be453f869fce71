{{- $this := list . "daemon" -}}
{{- if and (include "cliquet.hasOwnDriver" .) (not (include "cliquet.isHostManaged" .)) }}
# It has no rights and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
---
# The end of a daemon is the end of its node's jobs. So neither an upgrade nor an uninstall stops one,
# and it has no liveness probe. The allocator replaces outdated ones as their nodes fall idle.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "cliquet.workloadMetadata" (dict "helm.sh/resource-policy" "keep" | append $this) | nindent 2 }}
spec:
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      {{- include "cliquet.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "cliquet.podMetadata" $this | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      # The names of unused slots resolve to nothing, and must not be asked of the cluster's DNS.
      dnsPolicy: None
      dnsConfig: {nameservers: [127.0.0.1]}
      {{- include "cliquet.nodePod" $this | nindent 6 }}
        # IMEX notes there who has imported its memory, and needs that again after its container has crashed.
        - {name: imex-state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
      containers:
        - {{ include "cliquet.container" $this | indent 10 | trim }}
          args:
            - run
            - {{ include "cliquet.driverFlag" . }}
            - --probes=[::]:8080
            - --host-proc=/host-proc
            - --disconnect-grace={{ int .Values.imex.disconnectGraceSeconds }}
            - --quorum={{ .Values.imex.quorum }}
          ports:
            - {name: imex, containerPort: 50000}
            - {name: imex-control, containerPort: 50005}
          readinessProbe: {httpGet: {path: /readyz, port: 8080}, timeoutSeconds: 5}
          {{- include "cliquet.nodeMounts" $this | nindent 10 }}
            - {name: imex-state, mountPath: /var/run/nvidia-imex}
            - {name: tmp, mountPath: /tmp}
{{- if .Values.daemon.networkPolicy }}
---
# Without imex.mutualTLS, IMEX's ports have no authentication.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cliquet.metadata" $this | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  podSelector:
    matchLabels:
      {{- include "cliquet.selector" $this | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "cliquet.selector" $this | nindent 14 }}
{{- end }}
{{- end }}
