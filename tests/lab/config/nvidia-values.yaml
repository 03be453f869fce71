image: {repository: lab.test/nvidia, tag: "1"}
nvidiaDriverRoot: /run/nvidia/driver
altProcDevices: /run/nvidia/driver/proc/devices
resources:
  gpus: {enabled: false}
kubeletPlugin:
  containers:
    computeDomains: {gpuCliqueLabelEnabled: true}
