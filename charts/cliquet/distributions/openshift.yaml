# OpenShift, with the GPU Operator's driver.
driverRoot: /run/nvidia/driver
openshift: true
