# shellcheck shell=bash
# A node's driver root: the stand-ins for NVML and IMEX, and the /proc files of the kernel module.

# write_driver_files ROOT ARCHITECTURE: like a driver container, it has a C library of its own.
write_driver_files() {
  local binaries
  binaries=$(binaries_of "$2")
  install -D "$binaries/libstandin_nvml.so" "$1/usr/lib64/libnvidia-ml.so.1"
  install -D -t "$1/usr/bin" "$binaries"/nvidia-imex{,-ctl}
  copy_libraries "$TOOLS/libraries-$2" "$1" "$2" libstdc++.so.6
}

# create_driver_root NODE NUMBER RACK [ARCHITECTURE]
create_driver_root() {
  local root=$STATE/drivers/$1 number=$2 rack=$3
  [[ -d $STATE/driver-files ]] || write_driver_files "$STATE/driver-files" "${4:-$(native_architecture)}"
  mkdir -p "$root"/{etc/standin,proc/driver/nvidia/capabilities}
  cp --archive --link "$STATE"/driver-files/* "$root/"
  touch "$root/etc/standin/imex.conf" "$root/etc/standin/imex.lock"
  # Every rack has the same clique number, so only the cluster uuid tells them apart.
  printf 'gpus=4\ncluster=%032x\nclique=1\n' "$rack" >"$root/etc/standin/nvml.conf"
  # The channel major differs between nodes, as it does on real ones.
  printf 'Character devices:\n  1 mem\n195 nvidia\n%d nvidia-caps-imex-channels\n510 nvidia-caps\n\nBlock devices:\n  7 loop\n' \
    $((234 + number % 16)) >"$root/proc/devices"
  echo 'ImexChannelCount: 2048' >"$root/proc/driver/nvidia/params"
  printf 'DeviceFileMinor: 512\nDeviceFileMode: 256\nDeviceFileModify: 1\n' \
    >"$root/proc/driver/nvidia/capabilities/fabric-imex-mgmt"
}
