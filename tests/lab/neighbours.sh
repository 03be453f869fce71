# shellcheck shell=bash
# Other projects' real controllers beside Cliquet.

NEIGHBOURS=(jobset lws kueue)
# The tests start these themselves.
NEIGHBOUR_TOOLS=(descheduler cluster-autoscaler)

require_neighbours_folder() {
  [[ ${CLIQUET_NEIGHBOURS:-} ]] ||
    die "neighbours: set CLIQUET_NEIGHBOURS to a folder with the programs ${NEIGHBOURS[*]} ${NEIGHBOUR_TOOLS[*]}, their manifests and NVIDIA's driver, as docs/lab.md lists them"
  CLIQUET_NEIGHBOURS=$(realpath --canonicalize-missing -- "$CLIQUET_NEIGHBOURS")
}

require_neighbours() {
  local name
  require_neighbours_folder
  for name in "${NEIGHBOURS[@]}" "${NEIGHBOUR_TOOLS[@]}"; do
    [[ -f $CLIQUET_NEIGHBOURS/$name && -x $CLIQUET_NEIGHBOURS/$name ]] || die "neighbours: $CLIQUET_NEIGHBOURS/$name is not a program"
  done
  for name in "${NEIGHBOURS[@]}" ${NEIGHBOUR_TOOLS[0]:+cluster-autoscaler}; do
    [[ -f $CLIQUET_NEIGHBOURS/$name.yaml ]] || die "neighbours: $CLIQUET_NEIGHBOURS/$name.yaml is missing"
  done
}

# install_neighbour NAME PORT: its manifests as they are, but with a process of the host in place of its Deployment.
install_neighbour() {
  local name=$1 port=$2 folder=$STATE/neighbours/$1 address settings
  address=$(<"$STATE/api-address")
  mkdir -p "$folder/certs"
  in_lab kubectl create --dry-run=client --validate=false --output json --filename "$CLIQUET_NEIGHBOURS/$name.yaml" |
    jq --slurp --arg address "$address" --argjson port "$port" --arg is_loopback "$([[ ! -e $STATE/simulated ]] || echo yes)" '{apiVersion: "v1", kind: "List", items: [
      .[] | (.items // [.])[] | select(.kind | IN("Deployment", "APIService") | not)
      | (.webhooks[]?.clientConfig.service, (.spec.conversion.webhook.clientConfig.service | objects)).port = $port
      | if .kind != "Service" then . elif $is_loopback == "yes" then .spec = {type: "ExternalName", externalName: $address} else
          (.spec = {ports: [{port: $port}]}),
          {apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice", addressType: "IPv4", endpoints: [{addresses: [$address]}], ports: [{name: "", port: $port}],
            metadata: (.metadata | {name, namespace, labels: {"kubernetes.io/service-name": .name}})}
        end
    ]}' >"$folder/manifests.json"
  in_lab kubectl apply --server-side --filename "$folder/manifests.json" >/dev/null
  jq --raw-output '.items[] | select(.kind == "ConfigMap") | .data[]' "$folder/manifests.json" >"$folder/defaults.yaml"
  settings=$(jq --null-input --arg name "$name" --arg address "$address" --argjson port "$port" --arg certs "$folder/certs" '{
    webhook: {host: $address, port: $port, certDir: $certs},
    health: {healthProbeBindAddress: "\($address):\($port + 10)"}, metrics: {bindAddress: "0"}, leaderElection: {leaderElect: false}
  } + if $name == "kueue" then {featureGates: {VisibilityOnDemand: false}} else {} end')
  in_lab kubectl patch --local --type merge --filename "$folder/defaults.yaml" --patch "$settings" --output yaml >"$folder/config.yaml"
}

# mount_certificate NAME: as kubelet would, once the controller has made it.
mount_certificate() {
  local data file
  data=$(in_lab kubectl --namespace "$1-system" get secret "$1-webhook-server-cert" --output json | jq --exit-status '.data | select(.["tls.crt"])') || return
  for file in tls.key tls.crt; do
    jq --raw-output --arg file "$file" '.[$file] | @base64d' <<<"$data" >"$STATE/neighbours/$1/certs/$file"
  done
}

start_neighbours() {
  local index address enter=()
  [[ -e $STATE/simulated ]] || enter=(nsenter --target "$(recorded_pid control-plane)" --net --)
  address=$(<"$STATE/api-address")
  step "Starting ${NEIGHBOURS[*]}"
  for index in "${!NEIGHBOURS[@]}"; do install_neighbour "${NEIGHBOURS[index]}" $((9440 + index)); done
  ((${#NEIGHBOUR_TOOLS[@]} == 0)) || in_lab kubectl apply --server-side --filename "$CLIQUET_NEIGHBOURS/cluster-autoscaler.yaml" >/dev/null
  detach neighbours "${enter[@]}" "$LAB_SOURCE/neighbours-init" "$CLIQUET_NEIGHBOURS" "${NEIGHBOURS[@]}"
  for index in "${!NEIGHBOURS[@]}"; do await 120 mount_certificate "${NEIGHBOURS[index]}"; done
  for index in "${!NEIGHBOURS[@]}"; do await 180 in_lab curl --noproxy '*' --fail "http://$address:$((9450 + index))/readyz"; done
}

# with_present_neighbours CMD...: it starts a lab, which gets those of the controllers that the folder has.
with_present_neighbours() {
  local name all=("${NEIGHBOURS[@]}") NEIGHBOURS=() NEIGHBOUR_TOOLS=()
  for name in "${all[@]}"; do [[ ! -e $CLIQUET_NEIGHBOURS/$name ]] || NEIGHBOURS+=("$name"); done
  ((${#NEIGHBOURS[@]})) || die "neighbours: $CLIQUET_NEIGHBOURS has none of the programs ${all[*]}"
  require_neighbours
  "$@"
  start_neighbours
}

test_neighbours() {
  require_neighbours
  require_nvidia
  require_kubelets
  AFTER_START=start_neighbours PROVISIONING_CLASS=best-effort-atomic-scale-up.autoscaling.x-k8s.io TEST_FILTER=--skip=on_kubelets \
    in_new_lab simulated 2 18 test --test neighbours
  local NEIGHBOURS=(jobset)
  AFTER_START=start_neighbours TEST_FILTER=on_kubelets in_new_lab kubelet 2 2 test --test neighbours
  test_nvidia
}

bench_kueue() {
  # An hour of its jobs takes 8 seconds.
  # shellcheck disable=SC2034 # start_simulated_lab reads the flags
  local NEIGHBOURS=(kueue) NEIGHBOUR_TOOLS=() ALLOCATOR_FLAGS=(--backfill-patience=1s --starvation-patience=88s)
  require_neighbours
  AFTER_START=start_neighbours bench_in_lab kueue simulated 6 18
}
