image:
  # Build it from the repository's Dockerfile.
  repository: cliquet
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Where the NVIDIA driver is installed on a node: / or, with the GPU Operator, /run/nvidia/driver.
driverRoot: /
kubeletRoot: /var/lib/kubelet
cdiRoot: /var/run/cdi
# error, warn, info or debug.
logLevel: info
# Whether `helm uninstall` refuses while a domain is in use.
uninstallGuard: true

webhook:
  replicas: 2
  # Schedulers whose Pods the allocator places. Pods of any other are placed by it.
  schedulers: [default-scheduler]
  # Pod labels to copy into each admission's log line.
  logLabels: [function-id, function-version-id, nca-id]
  tls:
    # Empty lets Cliquet issue and rotate its own certificates. Otherwise a kubernetes.io/tls Secret
    # for cliquet-webhook.<namespace>.svc, whose CA comes from caBundle (PEM) or through annotations.
    existingSecret: ""
    caBundle: ""
    # For the MutatingWebhookConfiguration, such as cert-manager.io/inject-ca-from.
    annotations: {}
    certManager:
      # Has cert-manager issue the certificate and inject its CA.
      enabled: false
      # Empty makes a CA of its own.
      issuerRef: {}
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 20m, memory: 32Mi}

allocator:
  replicas: 2
  # Whether a waiting group may evict Pods of lower priority.
  preemption: true
  # How long smaller groups may overtake a waiting one, before a clique is drained for it.
  backfillPatience: 10m
  # How long nodes stay reserved for Pods that do not come.
  reservationTimeout: 5m
  # How long a released Pod may be unschedulable before it is evicted, for its controller to replace.
  bindDeadline: 1m
  # The length of a domain's IMEX node list, unless its clique has more nodes.
  nodesPerClique: 18
  writesPerSecond: 300
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# The nodes that run the plugin and the daemon. One that serves a domain keeps them until it is idle.
nodes:
  selector:
    nvidia.com/gpu.present: "true"
  # Both must run wherever an annotated Pod may, and on nodes with Cliquet's own taint.
  tolerations:
    - operator: Exists

# A running IMEX keeps the settings that it started with.
imex:
  # Seconds until IMEX frees the memory that a lost peer had imported. -1 is never.
  disconnectGraceSeconds: -1
  # RECOVERY: after an unclean stop, IMEX waits for the peers that had imported its memory. Or NONE.
  quorum: RECOVERY
  # Whether peers authenticate and encrypt, with a CA for each domain.
  mutualTLS: false

plugin:
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# IMEX runs in this container. Set no memory limit: its end is the end of the node's jobs.
daemon:
  # Lets only other daemons reach IMEX, where the network enforces policies.
  networkPolicy: true
  resources:
    requests: {cpu: 50m, memory: 128Mi}
