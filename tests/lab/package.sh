# shellcheck shell=bash
# What is shipped, and the test that installs it as a user would.

VERSION=$(sed -n 's/^appVersion: //p' "$REPO/charts/cliquet/Chart.yaml")
IMAGE_REPOSITORY=localhost/cliquet

image_file() { echo "cliquet-image-$VERSION-$(dpkg --print-architecture).tar"; }
cli_file() { echo "kubectl-cliquet-$VERSION-linux-$(dpkg --print-architecture).tar.gz"; }

# write_image FOLDER
write_image() {
  mkdir -p "$1"
  pack_cliquet "$1/$(image_file)" "$IMAGE_REPOSITORY:$VERSION"
  step "Wrote $1/$(image_file), which holds $IMAGE_REPOSITORY:$VERSION"
}

# write_package FOLDER
write_package() {
  write_image "$1"
  helm package "$REPO/charts/cliquet" --destination "$1" >/dev/null
  pack_folder "$BINARIES" --gzip kubectl-cliquet >"$1/$(cli_file)"
  (cd "$1" && sha256sum "$(image_file)" "$(cli_file)" "cliquet-$VERSION.tgz" >SHA256SUMS)
  step "Wrote cliquet-$VERSION.tgz, $(cli_file) and SHA256SUMS beside it"
}

# Runs the demo on the packaged chart, image and CLI, then on the chart and CLI of the last commit, from a git URL.
# shellcheck disable=SC2034 # lab_up reads what is set here
test_package() (
  require_kubelets
  local folder=$CLIQUET_CACHE/package-test
  rm -rf "$folder"
  build
  write_package "$folder"
  cd "$folder" || exit
  sha256sum --check --quiet SHA256SUMS
  tar -xzf "$(cli_file)"
  step "Installing the CLI from git"
  git clone --quiet "file://$REPO" clone
  git -C clone switch --quiet --create installed
  cargo install --quiet --locked --debug --git "file://$folder/clone" --branch installed --root from-git kubectl-cliquet

  CHART=$folder/cliquet-$VERSION.tgz IMAGE=$folder/$(image_file) CLI=$folder/kubectl-cliquet
  CHART_FLAGS=(--set "image.repository=$IMAGE_REPOSITORY,image.tag=")
  remove_lab_on_exit
  lab_up kubelet 2 2
  run_demo

  step "Uninstalling, and installing from the clone"
  in_lab kubectl delete namespace cliquet-demo >/dev/null
  await 60 in_lab helm uninstall cliquet --namespace cliquet-system --wait
  CHART=$folder/clone/charts/cliquet
  cp "$folder/from-git/bin/kubectl-cliquet" "$STATE/bin/"
  install_chart --wait --timeout 4m
  run_demo
  in_lab kubectl cliquet doctor
  rm -rf "$folder"
)
