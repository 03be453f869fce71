# Any cluster on which the GPU Operator installs the driver.
driverRoot: /run/nvidia/driver
