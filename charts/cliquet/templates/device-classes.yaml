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
# Only the allocator allocates its claims. So a Pod whose gate someone takes off still waits for its group.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: direct-channel.cliquet.dev
spec:
  selectors:
    - cel:
        expression: "false"
{{- end }}
