image:
  # Where the image from `./dev image` or the Containerfile was pushed.
  repository: cliquet
  # Empty is the chart's appVersion.
  tag: ""
  # Such as sha256:..., of the index. It pins the image, whatever the tag.
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
  # As a Pod's imagePullSecrets.
  pullSecrets: []

# Where the NVIDIA driver is installed on a node: / or, with the GPU Operator, /run/nvidia/driver.
driverRoot: /
# Kubelet's folder.
kubeletRoot: /var/lib/kubelet
# A folder in which the container runtime looks for CDI files.
cdiRoot: /var/run/cdi
# domain gives each ComputeDomain its own IMEX and nodes. channel lets them share both. A clique switches once it is empty.
isolation: domain
# error, warn, info or debug.
logLevel: info
# Whether `helm uninstall` refuses while a domain is in use, or a Pod waits for one.
uninstallGuard: true
# Lets the plugin and the daemon use the privileged SCC, and leaves the others' uid to the cluster.
openshift: false
# Adds the ResourceQuota without which GKE admits no critical Pod.
priorityQuota: false
# Further kinds of workload: where each has its size, and how its Pods show their place.
workloadKinds: []

gangs:
  # For Pods without cliquet.dev/gang: workload, replica or domain. Empty goes by the kind of workload.
  scope: ""
  # For Pods without cliquet.dev/within.
  within: ""
  # For Pods without cliquet.dev/exclusive.
  exclusive: false
  # The node labels of the network above the rack, widest first. Empty takes the known ones that the nodes have.
  networkLevels: []
  # With a class, such as best-effort-atomic-scale-up.autoscaling.x-k8s.io, a gang that does not fit asks for nodes by a ProvisioningRequest.
  provisioningClass: ""

recovery:
  # For Pods without cliquet.dev/recovery: wait, replace or move.
  policy: wait
  # For Pods without cliquet.dev/spares.
  spares: 0
  # How long a node has failed before it is out.
  nodePatience: 2m
  # How long a segment lacks a node in its clique before it moves.
  movePatience: 5m
  # How long a node that was out is chosen last.
  failureMemory: 168h
  # With more than this share of the nodes failed, and more than two, nothing is evicted for a fault or a drain.
  maxFailedPercent: 25
  # The most moves that faults may start in an hour.
  movesPerHour: 20
  # A node has failed if it matches one of these: condition:TYPE, taint:KEY[=VALUE] or label:KEY[=VALUE].
  failedIf: ["condition:GpuNvlinkWatch", "condition:GpuMemWatch", "condition:SysLogsXIDError", "condition:SysLogsSXIDError", "condition:SysLogsGPUFallenOff", "condition:NVSwitchDown", "taint:node.kubernetes.io/out-of-service", "taint:cloud.google.com/impending-node-termination", "taint:aws-node-termination-handler/scheduled-maintenance", "taint:remediator.kubernetes.azure.com/unschedulable"]
  # A node is chosen last if it matches one of these.
  lastIf: ["label:cloud.google.com/scheduled-maintenance-time", "condition:VMEventScheduled"]

webhook:
  # Annotated Pods are refused while none answers.
  replicas: 2
  # Where the API server reaches its Pods.
  port: 8443
  # Schedulers whose Pods the allocator places. Pods of any other are placed by it.
  schedulers: [default-scheduler]
  # Pod labels to copy into each admission's log line.
  logLabels: [function-id, function-version-id, nca-id]
  tls:
    # Empty lets Cliquet issue and rotate its own certificates. Otherwise a kubernetes.io/tls Secret
    # for cliquet-webhook.<namespace>.svc, whose CA comes from caBundle (PEM) or through annotations.
    existingSecret: ""
    # The CA of that Secret, in PEM.
    caBundle: ""
    # For the MutatingWebhookConfiguration, such as cert-manager.io/inject-ca-from.
    annotations: {}
    certManager:
      # Has cert-manager issue the certificate and inject its CA.
      enabled: false
      # Empty makes a CA of its own.
      issuerRef: {}
  # As in a Pod.
  nodeSelector: {}
  # As in a Pod.
  tolerations: []
  # As in a container.
  resources: {requests: {cpu: 20m, memory: 32Mi}}
  # As in a Pod.
  affinity: {}
  # As in a Pod.
  priorityClassName: system-cluster-critical
  # For the Deployment.
  labels: {}
  # For the Deployment.
  annotations: {}
  # For its Pods.
  podLabels: {}
  # For its Pods.
  podAnnotations: {}
  # As a Pod's securityContext.
  podSecurityContext: {}
  # Laid over the container's own.
  securityContext: {}
  # Added to the container's env.
  extraEnv: []
  # Added to the Pod's volumes.
  extraVolumes: []
  # Added to the container's volumeMounts.
  extraVolumeMounts: []

allocator:
  # One leads, and the others stand by.
  replicas: 2
  # Whether a waiting group may evict Pods of lower priority.
  preemption: true
  # How long smaller groups may overtake a waiting one, before a clique's free nodes are saved for it.
  backfillPatience: 10m
  # How long a gang waits before no larger one overtakes it, and cliques are saved for it beside those for others.
  starvationPatience: 11h
  # The most segments with `recovery: move` that are moved in an hour to make room for waiting gangs. With 0, none is.
  repacksPerHour: 0
  # How long nodes stay reserved for Pods that do not come.
  reservationTimeout: 5m
  # How long a released Pod may be unschedulable before it is evicted, for its controller to replace.
  bindDeadline: 1m
  # The length of a domain's IMEX node list, unless its clique has more nodes.
  nodesPerClique: 18
  # The most API writes that it makes in a second.
  writesPerSecond: 300
  # As in a Pod.
  nodeSelector: {}
  # As in a Pod.
  tolerations: []
  # As in a container. The memory is enough for 5,000 nodes and 50,000 Pods.
  resources: {requests: {cpu: 50m, memory: 256Mi}}
  # As in a Pod.
  affinity: {}
  # As in a Pod.
  priorityClassName: system-cluster-critical
  # For the Deployment.
  labels: {}
  # For the Deployment.
  annotations: {}
  # For its Pods.
  podLabels: {}
  # For its Pods.
  podAnnotations: {}
  # As a Pod's securityContext.
  podSecurityContext: {}
  # Laid over the container's own.
  securityContext: {}
  # Added to the container's env.
  extraEnv: []
  # Added to the Pod's volumes.
  extraVolumes: []
  # Added to the container's volumeMounts.
  extraVolumeMounts: []

nodes:
  # cliquet runs our plugin and daemon. nvidia installs neither, and only places, beside NVIDIA's running driver.
  driver: cliquet
  # The nodes that run the plugin and the daemon. One that serves a domain keeps them until it is idle.
  selector: {nvidia.com/gpu.present: "true"}
  # Both must run wherever an annotated Pod may, and on nodes with Cliquet's own taint.
  tolerations: [{operator: Exists}]

# A running IMEX keeps the settings that it started with.
imex:
  # driverManaged runs IMEX in our daemon. hostManaged uses the host's own service, and implies channel isolation.
  mode: driverManaged
  # The control socket of that service, in driverRoot or on the host. If it is not there, the one in its config.cfg is used.
  hostSocketPath: /etc/nvidia-imex/imex_ctrl.sock
  # Seconds until IMEX frees the memory that a lost peer had imported. -1 is never.
  disconnectGraceSeconds: -1
  # RECOVERY: after an unclean stop, IMEX waits for the peers that had imported its memory. Or NONE.
  quorum: RECOVERY
  # Whether peers authenticate and encrypt, with a CA for each domain.
  mutualTLS: false

plugin:
  # As in a container.
  resources: {requests: {cpu: 10m, memory: 32Mi}}
  # As in a Pod.
  priorityClassName: system-node-critical
  # For the DaemonSet.
  labels: {}
  # For the DaemonSet.
  annotations: {}
  # For its Pods.
  podLabels: {}
  # For its Pods.
  podAnnotations: {}
  # As a Pod's securityContext.
  podSecurityContext: {}
  # Laid over the container's own.
  securityContext: {}
  # Added to the container's env.
  extraEnv: []
  # Added to the Pod's volumes.
  extraVolumes: []
  # Added to the container's volumeMounts.
  extraVolumeMounts: []

daemon:
  # Also keeps other Pods off the daemons by a NetworkPolicy. Each daemon guards its IMEX with or without it.
  networkPolicy: true
  # IMEX runs in this container. Set no memory limit: its end is the end of the node's jobs.
  resources: {requests: {cpu: 50m, memory: 128Mi}}
  # As in a Pod.
  priorityClassName: system-node-critical
  # For the DaemonSet.
  labels: {}
  # For the DaemonSet.
  annotations: {}
  # For its Pods.
  podLabels: {}
  # For its Pods.
  podAnnotations: {}
  # As a Pod's securityContext.
  podSecurityContext: {}
  # Laid over the container's own.
  securityContext: {}
  # Added to the container's env.
  extraEnv: []
  # Added to the Pod's volumes.
  extraVolumes: []
  # Added to the container's volumeMounts.
  extraVolumeMounts: []

# For `helm test`, which runs `kubectl cliquet verify`.
verify:
  # The racks to test. Empty is all.
  racks: []
  # An image to run on every tested node too, with all its GPUs.
  image: ""
  # Its command.
  command: []

monitoring:
  # PodMonitors for the Prometheus Operator.
  podMonitors: false
  # The alerts, as a PrometheusRule.
  rules: false
  # The Grafana dashboard, as a ConfigMap with the label grafana_dashboard.
  dashboard: false
  # Labels for those, such as the ones that a Prometheus selects by.
  labels: {}

tracing:
  # An OpenTelemetry collector's gRPC address, such as http://collector.observability:4317. Empty is no tracing.
  endpoint: ""
