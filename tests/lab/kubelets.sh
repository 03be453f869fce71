# shellcheck shell=bash
# A lab of real kubelets, each in namespaces of its own, with Cliquet running in Pods.

# Prints why real kubelets cannot run here, or nothing if they can.
kubelet_blocker() {
  if ((EUID != 0)); then
    echo "they need root"
  elif ! command -v ip >/dev/null; then
    echo "they need 'ip' from iproute2"
  elif ! unshare --net --mount --pid --fork --cgroup true 2>/dev/null; then
    echo "this host does not allow new namespaces"
  elif [[ ! -w /sys/fs/cgroup/cgroup.procs && ! -w /sys/fs/cgroup/memory/cgroup.procs ]]; then
    echo "this host's cgroups are read-only"
  elif is_cgroup_v2 && (($(grep -owE 'cpu|cpuset|memory|pids' /sys/fs/cgroup/cgroup.subtree_control | wc -l) < 4)); then
    echo "/sys/fs/cgroup/cgroup.subtree_control lacks one of cpu, cpuset, memory and pids"
  fi
}

# write_node_root NAME NUMBER
write_node_root() {
  local name=$1 root=$STATE/roots/$1 address libraries
  address=$(node_address "$2")
  mkdir -p "$root"/etc/{kubernetes,containerd,cni/net.d} "$root/opt/bin"
  cp -L /etc/{passwd,group,os-release} "$root/etc/"
  cp -a /etc/alternatives "$root/etc/"
  printf 'ip 0 IP\nicmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n' >"$root/etc/protocols"
  printf '127.0.0.1 localhost\n%s %s\n' "$address" "$name" >"$root/etc/hosts"
  openssl rand -hex 16 >"$root/etc/machine-id"
  touch "$root/etc/resolv.conf"
  # With this folder empty, a restarted kubelet takes the node for a new one and zeroes its GPUs.
  install -D /dev/null "$root/var/lib/kubelet/device-plugins/lab"

  ln -s "$TOOLS/conda/lib/cni" "$root/opt/cni"
  libraries=$TOOLS/debian/usr/lib/$(uname -m)-linux-gnu
  printf '#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$TOOLS/debian/usr/sbin/nft" |
    install /dev/stdin "$root/opt/bin/nft"
  jq -n --arg subnet "$(pod_subnet "$2")" '{cniVersion: "1.0.0", name: "lab", plugins: [{
    type: "ptp", ipam: {type: "host-local", ranges: [[{subnet: $subnet}]], routes: [{dst: "0.0.0.0/0"}]}
  }]}' >"$root/etc/cni/net.d/lab.conflist"
  cp "$LAB_SOURCE/config/containerd.toml" "$root/etc/containerd/config.toml"

  issue_kubeconfig "$name" "/O=system:nodes/CN=system:node:$name"
  issue "$name-serving" "/CN=$name" "IP:$address"
  cp "$LAB_SOURCE"/config/kube{let,-proxy}.yaml "$STATE"/pki/{ca.crt,proxy.conf} "$root/etc/kubernetes/"
  cp "$STATE/pki/$name.conf" "$root/etc/kubernetes/kubelet.conf"
  cp "$STATE/pki/$name-serving.crt" "$root/etc/kubernetes/serving.crt"
  cp "$STATE/pki/$name-serving.key" "$root/etc/kubernetes/serving.key"
  echo "maxOpenFiles: $(ulimit -Hn)" >>"$root/etc/kubernetes/kubelet.yaml"
}

# start_node NAME NUMBER RACK
start_node() {
  create_driver_root "$@"
  write_node_root "$1" "$2"
  boot_node "$1" "$2" boot_id
}

# boot_node NAME NUMBER (boot_id|uuid): the first boot has the host's id, which other drivers read from /proc.
boot_node() {
  install -D /dev/stdin "$STATE/drivers/$1/proc/sys/kernel/random/boot_id" <"/proc/sys/kernel/random/$3"
  # Nested in the control plane's PID namespace, so that one signal ends the whole lab.
  detach "$1" nsenter --target "$(recorded_pid control-plane)" --net --pid -- \
    setsid -f unshare --net --mount --uts --ipc --pid --fork "$LAB_SOURCE/node-init" "$1" "$2"
  await 30 recorded_pid "node-$1"
  in_lab ip link add "node$2" master lab up type veth peer name eth0 netns "$(recorded_pid "node-$1")"
}

has_no_link() { ! in_lab ip link show "$1"; }

# Cuts the power. What was in /run is lost, and the rest of the disk stays.
reboot_node() {
  local pid number
  pid=$(recorded_pid "node-$1") || die "no node named '$1' is running"
  number=$(awk -v name="$1" '$1 == name { print $2 }' "$STATE/nodes")
  kill -KILL "$pid"
  await 60 has_ended "node-$1"
  in_lab ip link delete "node$number" 2>/dev/null || true
  await 60 has_no_link "node$number"
  remove_lab_cgroups "$1"
  boot_node "$1" "$number" uuid
}

# Stands in for the device plugin. Kubelet copies the capacity to what is allocatable.
advertise_gpus() {
  await 120 in_lab kubectl patch node "$1" --subresource status --type merge \
    --patch '{"status": {"capacity": {"nvidia.com/gpu": "4"}, "allocatable": {"nvidia.com/gpu": "4"}}}'
}

start_kubelet_lab() {
  local name number rack
  echo "$API_ADDRESS" >"$STATE/api-address"
  create_lab_cgroups
  create_pki
  "$BEFORE_START"
  step "Starting the control plane and $(wc -l <"$STATE/nodes") nodes"
  detach control-plane unshare --net --mount --uts --ipc --pid --fork --kill-child "$LAB_SOURCE/control-plane-init"
  await 30 is_up
  await 30 in_lab ip link show lab
  while read -r name number rack; do start_node "$name" "$number" "$rack"; done <"$STATE/nodes"

  step "Importing images"
  pack_busybox
  if ((${#IMAGES[@]})); then
    cp "${IMAGES[@]}" "$STATE/images/"
  else
    pack_cliquet "$STATE/images/cliquet.tar" lab.test/cliquet:dev "$(native_architecture)"
  fi
  import_images
  await 120 test -e "$STATE/api-ready"
  while read -r name _; do touch "$STATE/roots/$name/etc/kubernetes/start"; done <"$STATE/nodes"
  while read -r name _; do advertise_gpus "$name"; done <"$STATE/nodes"

  "$BEFORE_INSTALL"
  "$INSTALL"
}
