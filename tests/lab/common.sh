# shellcheck shell=bash
# Paths, addresses and small helpers that every lab script shares.

LAB_SOURCE=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
REPO=${LAB_SOURCE%/tests/lab}
export CLIQUET_CACHE=${CLIQUET_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cliquet}
export CLIQUET_LAB=${CLIQUET_LAB:-default}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CLIQUET_CACHE/target}

# Named after the pins, so that changing a version never reuses old tools.
TOOLS=$CLIQUET_CACHE/tools-$(cksum <"$LAB_SOURCE/versions.sh" | cut -d' ' -f1)
# A folder with another Kubernetes. Whichever binaries it has replace the pinned ones.
export CLIQUET_KUBERNETES=${CLIQUET_KUBERNETES:+$(realpath --canonicalize-missing -- "$CLIQUET_KUBERNETES")}
TOOL_PATH=${CLIQUET_KUBERNETES:+$CLIQUET_KUBERNETES:}$TOOLS/conda/bin:$TOOLS/debian/usr/bin
STATE=$CLIQUET_CACHE/labs/$CLIQUET_LAB
export PATH=$TOOL_PATH:$PATH:/usr/sbin:/sbin

API_ADDRESS=10.200.0.1
SERVICE_CIDR=10.96.0.0/16
POD_CIDR=10.244.0.0/16
export LAB_SOURCE REPO API_ADDRESS SERVICE_CIDR POD_CIDR

native_architecture() { dpkg --print-architecture; }
machine_of() { if [[ $1 == arm64 ]]; then echo aarch64; else echo x86_64; fi; }

node_address() { echo "10.200.0.$((10 + $1))"; }
pod_subnet() { echo "10.244.$1.0/24"; }

step() { printf '[%3ds] %s\n' "$SECONDS" "$*" >&2; }

die() {
  echo "dev: $*" >&2
  exit 1
}

# await SECONDS CMD...: retries CMD until it succeeds.
await() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || die "gave up waiting for: $*"
    sleep 0.2
  done
}

# Restarts a service that ends, as systemd would, so that tests can kill it.
keep_running() {
  while true; do
    "$@" || true
    sleep 1
  done
}

# Records this process under a name. The start time tells it from a later owner of the same id.
# It reads /proc, so call it before mounting a new one.
record_self() {
  local stat
  read -ra stat </proc/self/stat
  echo "${stat[0]} ${stat[21]}" >"$STATE/pids/$1"
}

# Prints the id of a recorded process, and fails if it has ended.
recorded_pid() {
  local pid started stat
  { read -r pid started <"$STATE/pids/$1" && read -ra stat <"/proc/$pid/stat"; } 2>/dev/null &&
    [[ ${stat[21]} == "$started" && ${stat[2]} != Z ]] && echo "$pid"
}

is_up() { recorded_pid control-plane >/dev/null; }
is_down() { ! is_up; }

# detach LOG CMD...: starts CMD in a session of its own, without the caller's environment.
detach() {
  local log=$1
  shift
  setsid -f env -i PATH=/usr/bin:/bin HOME="$STATE" CLIQUET_CACHE="$CLIQUET_CACHE" \
    CLIQUET_LAB="$CLIQUET_LAB" CLIQUET_KUBERNETES="$CLIQUET_KUBERNETES" "$@" </dev/null &>"$STATE/logs/$log.log"
}

# Runs a client where it can reach the API server.
in_lab() {
  local pid enter=()
  pid=$(recorded_pid control-plane) || die "no lab is running; start one with ./dev up"
  [[ -e $STATE/simulated ]] || enter=(nsenter --target "$pid" --net --)
  "${enter[@]}" env -u http_proxy -u https_proxy -u all_proxy -u HTTP_PROXY -u HTTPS_PROXY -u ALL_PROXY \
    PATH="$STATE/bin:$PATH" LAB_STATE="$STATE" KUBECONFIG="$STATE/pki/admin.conf" KUBECACHEDIR="$STATE/kubectl" \
    HELM_CACHE_HOME="$STATE/helm" HELM_CONFIG_HOME="$STATE/helm" HELM_DATA_HOME="$STATE/helm" "$@"
}

# in_node NAME CMD...
in_node() {
  local pid
  [[ ! -e $STATE/simulated ]] || die "a simulated node has no inside; its files are in $STATE/roots"
  pid=$(recorded_pid "${1/#rack/node-rack}") || die "no node named '$1' is running"
  shift
  nsenter --target "$pid" --net --mount --uts --ipc --pid --cgroup -- \
    env -i HOME=/root PATH="/opt/bin:$TOOL_PATH:/usr/sbin:/usr/bin" "$@"
}
