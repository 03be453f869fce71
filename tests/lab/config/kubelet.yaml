apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509:
    clientCAFile: /etc/kubernetes/ca.crt
tlsCertFile: /etc/kubernetes/serving.crt
tlsPrivateKeyFile: /etc/kubernetes/serving.key
volumePluginDir: /var/lib/kubelet/volume-plugins
# The lab has no cluster DNS.
clusterDNS: [127.0.0.1]
# A node shares the host's kernel and may change nothing of it.
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
# There is no registry, so a collected image would be gone for good.
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 100Mi
featureGates:
  ResourceHealthStatus: true
  KubeletCrashLoopBackOffMax: true
# Tests kill containers often, and would soon wait minutes for each restart.
crashLoopBackOff:
  maxContainerRestartPeriod: 10s
