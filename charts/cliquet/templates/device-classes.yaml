{{- if include "cliquet.hasOwnDriver" . }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: compute-domain-default-channel.nvidia.com
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == 'compute-domain.nvidia.com' &&
          device.attributes['compute-domain.nvidia.com'].type == 'channel' &&
          device.attributes['compute-domain.nvidia.com'].id == 0
---
# It tells this driver from NVIDIA's, which has the other class too. Claims that the first release made also name it.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: direct-channel.cliquet.dev
spec:
  selectors:
    - cel:
        expression: "false"
{{- end }}
