# shellcheck shell=bash
# What is shipped, and the test that installs it as a user would.

VERSION=$(sed -n 's/^appVersion: //p' "$REPO/charts/cliquet/Chart.yaml")
IMAGE_REPOSITORY=localhost/cliquet

read -ra ARCHITECTURES <<<"${CLIQUET_ARCHITECTURES:-amd64 arm64}"

image_file() { echo "cliquet-image-$VERSION.tar"; }
cli_file() { echo "kubectl-cliquet-$VERSION-linux-$1.tar.gz"; }

build_product() {
  local architecture
  for architecture in "${ARCHITECTURES[@]}"; do
    [[ $architecture =~ ^(amd|arm)64$ ]] || die "CLIQUET_ARCHITECTURES may name amd64 and arm64, not '$architecture'"
  done
  for architecture in "${ARCHITECTURES[@]}"; do build_for "$architecture" "${PRODUCT[@]}"; done
}

# write_image FOLDER
write_image() {
  mkdir -p "$1"
  pack_cliquet "$1/$(image_file)" "$IMAGE_REPOSITORY:$VERSION" "${ARCHITECTURES[@]}"
  step "Wrote $1/$(image_file), which holds $IMAGE_REPOSITORY:$VERSION for ${ARCHITECTURES[*]}"
}

# write_package FOLDER
write_package() {
  local architecture files=("cliquet-$VERSION.tgz")
  write_image "$1"
  helm package "$REPO/charts/cliquet" --destination "$1" >/dev/null
  for architecture in "${ARCHITECTURES[@]}"; do
    files+=("$(cli_file "$architecture")")
    pack_folder "$(binaries_of "$architecture")" --gzip kubectl-cliquet >"$1/${files[-1]}"
  done
  (cd "$1" && sha256sum "$(image_file)" "${files[@]}" >SHA256SUMS)
  step "Wrote ${files[*]} and SHA256SUMS beside it"
}

# use_package FOLDER: packages this architecture's binaries, and has the next lab install them as a user would.
# shellcheck disable=SC2034 # lab_up reads what is set here
use_package() {
  ARCHITECTURES=("$(native_architecture)")
  rm -rf "$1"
  write_package "$1"
  (cd "$1" && sha256sum --check --quiet SHA256SUMS && tar -xzf "$(cli_file "${ARCHITECTURES[0]}")")
  CHART=$1/cliquet-$VERSION.tgz IMAGES=("$1/$(image_file)") CLI=$1/kubectl-cliquet
  CHART_FLAGS+=(--set "image.repository=$IMAGE_REPOSITORY,image.tag=")
}

# Runs the demo on the packaged chart, image and CLI, then on the chart and CLI of the last commit, from a git URL.
# shellcheck disable=SC2034 # lab_up reads what is set here
test_package() (
  require_kubelets
  local folder=$CLIQUET_CACHE/package-test
  build "${WITH_TESTS[@]}"
  use_package "$folder"
  cd "$folder" || exit
  step "Installing the CLI from git"
  git clone --quiet "file://$REPO" clone
  git -C clone switch --quiet --create installed
  # Cargo takes a git checkout's files for unchanged, and would link our crates as built from an earlier commit.
  rm -rf "$CARGO_TARGET_DIR"/debug/.fingerprint/{cliquet-*,kubectl-cliquet-*}
  cargo install --quiet --locked --debug --git "file://$folder/clone" --branch installed --root from-git kubectl-cliquet

  remove_lab_on_exit
  lab_up kubelet 2 2
  run_demo
  run_acceptance_test

  step "Uninstalling, and installing from the clone"
  await 60 in_lab helm uninstall cliquet --namespace cliquet-system --wait
  CHART=$folder/clone/charts/cliquet
  cp "$folder/from-git/bin/kubectl-cliquet" "$STATE/bin/"
  install_chart --wait --timeout 4m
  run_demo
  in_lab kubectl cliquet doctor
  rm -rf "$folder"
)
