# shellcheck shell=bash
# A lab on loopback that needs no root: the real control plane, webhook and allocator, and simulated nodes.

# Up to this many nodes, each runs the real plugin and daemon. Above it, none does.
MAX_REAL_NODES=72
# An unpacked image to take those two from, and its architecture.
NODE_ROOT='' NODE_ARCHITECTURE=''
ALLOCATOR_FLAGS=()

# Each lab takes a 127.N.0.0/16 of its own, so that several can run at once.
choose_api_address() {
  local address
  while address=127.$((2 + RANDOM % 250)).0.1 && (: <"/dev/tcp/$address/6443") 2>/dev/null; do :; done
  echo "$address"
}

# The chart gives the CRDs, RBAC and webhook configuration. Its Pods are replaced by processes of the host.
install_chart_without_pods() {
  local url hook name
  url=https://$(<"$STATE/api-address"):8443
  install_chart --set webhook.replicas=0,allocator.replicas=0,webhook.tls.existingSecret=unused \
    --set "gangs.provisioningClass=${PROVISIONING_CLASS:-}" \
    --set-file webhook.tls.caBundle="$STATE/pki/ca.crt"
  in_lab kubectl -n cliquet-system delete daemonsets --all >/dev/null
  for hook in 0/mutate 1/prefer 2/check 3/place 4/place; do
    in_lab kubectl patch mutatingwebhookconfiguration cliquet-webhook --type json --patch "[
      {op: remove, path: /webhooks/${hook%/*}/clientConfig/service},
      {op: add, path: /webhooks/${hook%/*}/clientConfig/url, value: '$url/${hook#*/}'}]" >/dev/null
  done
  in_lab kubectl -n cliquet-system wait secret/cliquet-meter --for 'jsonpath={.data.token}' >/dev/null
  in_lab kubectl -n cliquet-system get secret cliquet-meter -o 'go-template={{base64decode .data.token}}' >"$STATE/pki/meter.token"
  for name in allocator webhook; do
    write_kubeconfig "$name" "$(in_lab kubectl -n cliquet-system create token "cliquet-$name" --duration 720h | jq -R '{token: .}')"
    kubectl --kubeconfig "$STATE/pki/$name.conf" config set-context lab --namespace cliquet-system >/dev/null
  done
}

start_simulated_lab() {
  local name number rack count address
  touch "$STATE/simulated"
  count=$(wc -l <"$STATE/nodes")
  address=$(choose_api_address | tee "$STATE/api-address")
  create_pki
  issue webhook /CN=cliquet-webhook "IP:$address"
  step "Starting the control plane and $count simulated nodes"
  detach control-plane "$LAB_SOURCE/control-plane-init"
  mkdir "$STATE/roots"
  if ((count <= MAX_REAL_NODES)); then
    while read -r name number rack; do create_driver_root "$name" "$number" "$rack" "$NODE_ARCHITECTURE"; done <"$STATE/nodes"
  fi
  await 120 test -e "$STATE/api-ready"
  install_chart_without_pods
  detach simulated "$LAB_SOURCE/simulated-init" "$BINARIES" "${ISOLATION:-domain}" "$NODE_ROOT" \
    ${PROVISIONING_CLASS:+--provisioning-class "$PROVISIONING_CLASS"} "${ALLOCATOR_FLAGS[@]}"
  await 30 recorded_pid simulated
}
