# shellcheck shell=bash
# The upgrade from the last release to the working tree, and back.

RELEASED=e4c0f00

# pack_released ARCHIVE SOURCE BINARIES
pack_released() {
  local architecture folder=$2/image
  architecture=$(native_architecture)
  BINARIES=$3 write_rootfs "$folder/$architecture" "$architecture"
  # That release runs IMEX on the image's own libraries and folders, which its Containerfile has.
  copy_libraries / "$folder/$architecture" "$architecture" libstdc++.so.6
  mkdir -p "$folder/$architecture"/{tmp,var/run/nvidia-imex}
  pack_image "$1" lab.test/cliquet:released "$folder"
}

# shellcheck disable=SC2034 # lab_up reads what is set here
test_upgrade() (
  local source=$CLIQUET_CACHE/released/source target=$CLIQUET_CACHE/released/target
  require_kubelets
  rm -rf "$source"
  mkdir -p "$source"
  git -C "$REPO" archive "$RELEASED" | tar -x -C "$source"
  REPO=$source PROFILE=dev build --workspace --target-dir "$target"
  build "${WITH_TESTS[@]}"
  pack_released "$source/released.tar" "$source" "$target/debug"
  pack_cliquet "$source/working-tree.tar" lab.test/cliquet:dev "$(native_architecture)"
  IMAGES=("$source"/*.tar) CHART=$source/charts/cliquet CHART_FLAGS=(--set image.tag=released)
  export RELEASED_SOURCE=$source
  in_new_lab kubelet 2 6 test --test upgrade
)
