apiVersion: v2
name: cliquet
description: Multi-node NVLink for Kubernetes Pods, from one annotation
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
