# shellcheck shell=bash
# NVIDIA's real driver on the stand-ins, from the folder $CLIQUET_NEIGHBOURS/nvidia.

NVIDIA_PROGRAMS=(compute-domain-{controller,daemon,kubelet-plugin} kubelet-plugin-prestart.sh)

require_nvidia() {
  local name
  for name in "${NVIDIA_PROGRAMS[@]}" templates chart; do
    [[ -e $CLIQUET_NEIGHBOURS/nvidia/$name ]] || die "neighbours: $CLIQUET_NEIGHBOURS/nvidia/$name is missing; docs/lab.md says what that folder holds"
  done
}

# copy_program ROOT PATH: a program of the host, with the libraries that it loads.
copy_program() {
  local library
  install -D -t "$1/usr/bin" "$2"
  for library in $(ldd "$2" | grep -o '/[^ ]*'); do install -D "$library" "$1$library"; done
}

pack_nvidia() {
  local rootfs name
  rootfs=$STATE/images/nvidia/$(native_architecture)
  copy_libraries / "$rootfs" "$(native_architecture)" libstdc++.so.6
  copy_program "$rootfs" /usr/bin/bash
  copy_program "$rootfs" /usr/bin/find
  add_busybox "$rootfs" usr/bin
  ln -s usr/bin "$rootfs/bin"
  for name in "${NVIDIA_PROGRAMS[@]}"; do install -t "$rootfs/usr/bin" "$CLIQUET_NEIGHBOURS/nvidia/$name"; done
  cp -r "$CLIQUET_NEIGHBOURS/nvidia/templates" "$rootfs/"
  install /dev/stdin "$rootfs/usr/bin/nvidia-cdi-hook" <<<'#!/bin/sh'
  install -D -m 666 /dev/null "$rootfs/etc/standin/imex.lock"
  mkdir -p "$rootfs/var/run/nvidia-imex"
  pack_image "$STATE/images/nvidia.tar" lab.test/nvidia:1 "${rootfs%/*}"
  rm -rf "${rootfs%/*}"
}

# Its plugin looks for more of a driver than ours does.
prepare_for_nvidia() {
  local root=$STATE/driver-files version=580.105.08
  write_driver_files "$root" "$(native_architecture)"
  install /dev/stdin "$root/usr/bin/nvidia-smi" <<<'#!/bin/bash'
  ln "$root/usr/lib64/libnvidia-ml.so."{1,"$version"}
  ln "$root/usr/lib64/"{libnvidia-ml.so.1,"libcuda.so.$version"}
  mkdir "$root/dev"
  # The numbers are those of /dev/null.
  mknod -m 666 "$root/dev/nvidiactl" c 1 3
  pack_nvidia
}

install_nvidia() {
  step "Installing NVIDIA's chart"
  in_lab kubectl apply --filename "$LAB_SOURCE/config/nvidia-rights.yaml" >/dev/null
  in_lab helm install nvidia "$CLIQUET_NEIGHBOURS/nvidia/chart" --namespace nvidia --create-namespace \
    --values "$LAB_SOURCE/config/nvidia-values.yaml" --wait --timeout 5m >"$STATE/logs/helm.log"
}

nvidia_is_ready() {
  (($(in_lab kubectl get nodes --selector nvidia.com/gpu.clique --output name | wc -l) == $(wc -l <"$STATE/nodes")))
}

# with_nvidias_driver CMD...: its lab starts without Cliquet.
with_nvidias_driver() {
  require_neighbours_folder
  require_nvidia
  require_kubelets
  BEFORE_START=prepare_for_nvidia INSTALL=install_nvidia IS_READY=nvidia_is_ready "$@"
}

test_nvidia() { with_nvidias_driver in_new_lab kubelet 2 4 test --test nvidia; }
bench_nvidia() { with_nvidias_driver bench_in_lab nvidia kubelet 1 4; }
