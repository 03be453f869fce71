# Google Kubernetes Engine, with the driver that GKE installs.
driverRoot: /home/kubernetes/bin/nvidia
priorityQuota: true
webhook:
  # The API server of a private cluster reaches only 443 and 10250.
  port: 10250
nodes:
  selector: {nvidia.com/gpu.present: null, cloud.google.com/gke-gpu: "true"}
