# shellcheck shell=bash
# A node's driver root: the stand-ins for NVML and IMEX, and the /proc files of the kernel module.

# create_driver_root NODE NUMBER RACK
create_driver_root() {
  local root=$STATE/drivers/$1 number=$2 rack=$3
  mkdir -p "$root"/{usr/bin,usr/lib64,etc/standin,proc/driver/nvidia/capabilities}
  cp "$BINARIES/libstandin_nvml.so" "$root/usr/lib64/libnvidia-ml.so.1"
  cp "$BINARIES/nvidia-imex" "$BINARIES/nvidia-imex-ctl" "$root/usr/bin/"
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
