{{- $classes := dict "compute-domain-default-channel.nvidia.com" "channel" "direct-channel.cliquet.dev" "direct" }}
{{- range $name, $type := $classes }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == 'compute-domain.nvidia.com' &&
          device.attributes['compute-domain.nvidia.com'].type == '{{ $type }}' &&
          device.attributes['compute-domain.nvidia.com'].id == 0
{{- end }}
