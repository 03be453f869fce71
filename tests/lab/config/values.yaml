image:
  repository: lab.test/cliquet
  tag: dev
  pullPolicy: Never
driverRoot: /run/nvidia/driver
