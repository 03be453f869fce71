# Helm 4 takes only plugins as post-renderers. This one needs kubectl-cliquet on the PATH.
apiVersion: v1
type: postrenderer/v1
name: cliquet
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: kubectl-cliquet
      args: [inject, -f, "-"]
