# shellcheck shell=bash
# The lab's cgroups. $STATE/cgroups has one line per hierarchy: its controllers, then the lab's folder.

is_cgroup_v2() { [[ $(stat --file-system --format %T /sys/fs/cgroup) == cgroup2fs ]]; }

make_cgroup() {
  mkdir -p "$1"
  # A v1 cpuset starts empty and takes no process.
  if ! is_cgroup_v2 && [[ -e $1/cpuset.cpus ]]; then
    cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
    cat "$1/../cpuset.mems" >"$1/cpuset.mems"
  fi
}

# Hands a v2 cgroup's controllers to its children.
delegate_controllers() {
  sed -E 's/([a-z_]+)/+\1/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"
}

create_lab_cgroups() {
  local name=cliquet-$CLIQUET_LAB-$$ controllers own mount
  if is_cgroup_v2; then
    # A v2 cgroup that holds processes, as the caller's does, cannot delegate: start from the root.
    echo "unified /sys/fs/cgroup/$name" >"$STATE/cgroups"
    make_cgroup "/sys/fs/cgroup/$name"
    delegate_controllers "/sys/fs/cgroup/$name"
    return
  fi
  # Below the caller's own cgroup, so that its limits keep applying.
  while IFS=: read -r _ controllers own; do
    mount=/sys/fs/cgroup/${controllers#name=}
    [[ $controllers && -w $mount/cgroup.procs ]] || continue
    echo "$controllers $mount${own%/}/$name" >>"$STATE/cgroups"
    make_cgroup "$mount${own%/}/$name"
  done </proc/self/cgroup
}

join_cgroup() {
  local folder
  while read -r _ folder; do
    make_cgroup "$folder/$1"
    echo 0 >"$folder/$1/cgroup.procs"
  done <"$STATE/cgroups"
}

# From inside a node's cgroup namespace, mounts the hierarchies with the node's cgroup as their root.
mount_node_cgroups() {
  local target=$1 controllers options
  if is_cgroup_v2; then
    mount -n -t cgroup2 cgroup2 "$target"
    mkdir "$target/system"
    echo 0 >"$target/system/cgroup.procs"
    delegate_controllers "$target"
    return
  fi
  mount -n -t tmpfs -o mode=755 tmpfs "$target"
  while read -r controllers _; do
    options=$controllers
    [[ $controllers == name=* ]] && options=none,$controllers
    mkdir "$target/${controllers#name=}"
    mount -n -t cgroup -o "$options" cgroup "$target/${controllers#name=}"
  done <"$STATE/cgroups"
}

# remove_lab_cgroups NODE: an empty name is the whole lab.
remove_lab_cgroups() {
  local folder
  [[ -e $STATE/cgroups ]] || return 0
  while read -r _ folder; do
    [[ ! -d $folder/$1 ]] || await 30 find "$folder/$1" -depth -type d -exec rmdir {} +
  done <"$STATE/cgroups"
}
