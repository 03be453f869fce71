# On a tag such as v0.1.0: the image for amd64 and arm64, the CLI for both, and the chart.
name: Release
on:
  push:
    tags: [v*]
permissions: {}

env:
  # The repository variable IMAGE_REGISTRY names the host. It gets the workflow's own token.
  REGISTRY: ${{ vars.IMAGE_REGISTRY }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version of the crates and the chart
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" charts/cliquet/Chart.yaml
      - name: Build and push the image, and take the CLI out of its build
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --file Containerfile --provenance=false --push \
            --tag "$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCHITECTURE" .
          docker build --file Containerfile --target cli --output dist .
          tar -C dist -czf "kubectl-cliquet-${GITHUB_REF_NAME#v}-linux-$ARCHITECTURE.tar.gz" kubectl-cliquet
      - uses: actions/upload-artifact@v4
        with:
          name: cli-${{ matrix.architecture }}
          path: kubectl-cliquet-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Join the images, and release a chart that names them
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          repository=$REGISTRY/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$repository:$version" "$repository:$version"-{amd64,arm64}
          sed -i "s|^  repository: .*|  repository: $repository|" charts/cliquet/values.yaml
          helm package charts/cliquet --destination dist
          (cd dist && sha256sum -- *gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
