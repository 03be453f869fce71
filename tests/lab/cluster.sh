# shellcheck shell=bash
# Bringing a lab up and down.

# What a lab installs. Without image archives, it packs the binaries.
# shellcheck disable=SC2034 # IMAGES is read in kubelets.sh
CHART=$REPO/charts/cliquet CHART_FLAGS=(--set "isolation=${ISOLATION:-domain}") IMAGES=() CLI=''
# Functions that make a lab of real kubelets special.
# shellcheck disable=SC2034 # they are called in kubelets.sh
BEFORE_START=true BEFORE_INSTALL=true INSTALL=install_cliquet IS_READY=fabric_is_ready

# Writes $STATE/nodes: each node's name, number and rack.
list_nodes() {
  local racks=$1 per_rack=$2 rack node
  for ((rack = 1; rack <= racks; rack++)); do
    for ((node = 1; node <= per_rack; node++)); do
      echo "rack$rack-node$node $(((rack - 1) * per_rack + node)) $rack"
    done
  done >"$STATE/nodes"
}

install_chart() {
  in_lab helm install cliquet "$CHART" --namespace cliquet-system --create-namespace \
    --values "$LAB_SOURCE/config/values.yaml" "${CHART_FLAGS[@]}" "$@" >"$STATE/logs/helm.log"
}

install_cliquet() {
  step "Installing the chart"
  install_chart --wait --timeout 4m
}

fabric_is_ready() {
  local ready
  ready=$(in_lab kubectl get fabricnodes -o json |
    jq '[.items[].status | select(.fabric.state == "Healthy" and (.imex.state | IN("Idle", "Ready")))] | length')
  ((ready == $(wc -l <"$STATE/nodes")))
}

# Prints the kind of node that this host can run, and says so if that is only the simulated one.
best_kind() {
  local blocker
  blocker=$(kubelet_blocker)
  [[ -z $blocker ]] || step "Real kubelets cannot run here: $blocker. Using simulated nodes, which start no containers"
  if [[ $blocker ]]; then echo simulated; else echo kubelet; fi
}

# lab_up (kubelet|simulated) RACKS NODES_PER_RACK
lab_up() {
  is_down || die "the lab '$CLIQUET_LAB' is already running; stop it with ./dev down"
  lab_down
  remove_orphaned_labs
  mkdir -p "$STATE"/{bin,pids,pki,logs,images}
  cp "${CLI:-$BINARIES/kubectl-cliquet}" "$STATE/bin/"
  chmod 700 "$STATE"
  list_nodes "$2" "$3"
  "start_$1_lab"
  await 600 "$IS_READY"
  await 60 in_lab kubectl get serviceaccount default
  step "The lab is ready"
}

has_ended() { ! recorded_pid "$1"; }

# end_group LEADER: it leads a process group that holds all that it started.
end_group() {
  local pid
  pid=$(recorded_pid "$1") || return 0
  kill -KILL -- "-$pid"
  await 60 has_ended "$1"
}

lab_down() {
  local pid root
  [[ -d $STATE ]] || return 0
  end_group neighbours
  if [[ -e $STATE/simulated ]]; then
    end_group simulated
    end_group control-plane
  else
    # When a PID 1 ends, the kernel ends every process, mount and namespace below it.
    ! pid=$(recorded_pid control-plane) || kill -KILL "$pid"
    await 60 is_down
    remove_lab_cgroups ""
  fi
  for root in "$STATE"/roots/*/var/log; do
    [[ ! -d $root ]] || mv "$root" "$STATE/logs/$(basename "${root%/var/log}")"
  done
  rm -rf "$STATE.logs"
  [[ ! -d $STATE/logs ]] || mv "$STATE/logs" "$STATE.logs"
  rm -rf --one-file-system "$STATE"
}

# Removes the labs of demos, tests and benchmarks that were killed before they could.
remove_orphaned_labs() {
  local folder
  for folder in "$CLIQUET_CACHE"/labs/{demo,test,bench,chaos}-*[0-9]; do
    [[ ! -d $folder || -d /proc/${folder##*-} ]] || STATE=$folder lab_down
  done
}

# Removes the lab when this script ends, however it ends.
remove_lab_on_exit() {
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
  trap 'finish_lab $?' EXIT
}

finish_lab() {
  trap '' INT TERM HUP
  # A signal can arrive between starting a process and its recording itself.
  local leader
  for leader in control-plane simulated neighbours; do
    [[ ! -e $STATE/logs/$leader.log ]] || (await 5 test -s "$STATE/pids/$leader") || true
  done
  lab_down
  if (($1 == 0)); then
    rm -rf "$STATE.logs"
  else
    echo "dev: the lab is removed; its logs are in $STATE.logs" >&2
  fi
}
