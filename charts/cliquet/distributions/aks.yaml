# Azure Kubernetes Service, with the driver on the node's own image.
driverRoot: /
nodes:
  selector: {nvidia.com/gpu.present: null, kubernetes.azure.com/accelerator: nvidia}
