# shellcheck shell=bash
# Runs the examples and shows, read from the cluster, what they got.

demo_kubectl() { in_lab kubectl --namespace cliquet-demo "$@"; }

# A simulated node has no container to look into, so its kubelet notes what the plugin's CDI file would create.
channels_in() {
  if [[ -e $STATE/simulated ]]; then
    demo_kubectl get pod "$1" -o json | jq -r '.status.message // "none" | split("/")[-1]'
  else
    demo_kubectl exec "$1" -- sh -c 'ls /dev/nvidia-caps-imex-channels 2>/dev/null || echo none'
  fi
}

show_pods() {
  local format='%-11s %-10s %-13s %-40s %s\n' pod domain node clique
  # shellcheck disable=SC2059 # the format is the constant above
  printf "$format" POD DOMAIN NODE CLIQUE CHANNEL
  demo_kubectl get pods -o json |
    jq -r '.items[] | "\(.metadata.name) \(.metadata.labels["cliquet.dev/domain"] // "none") \(.spec.nodeName)"' |
    while read -r pod domain node; do
      clique=$(in_lab kubectl get fabricnode "$node" -o 'jsonpath={.status.clique}')
      # shellcheck disable=SC2059
      printf "$format" "$pod" "$domain" "$node" "$clique" "$(channels_in "$pod")"
    done
}

run_demo() {
  local set domain
  step "Applying examples/"
  in_lab kubectl create namespace cliquet-demo >/dev/null
  await 30 demo_kubectl get serviceaccount default
  demo_kubectl apply --filename "$REPO/examples" >&2
  step "Waiting for the Pods"
  for set in $(demo_kubectl get statefulsets -o name); do
    demo_kubectl rollout status "$set" --timeout 2m >/dev/null
  done
  demo_kubectl wait pods --all --for condition=Ready --timeout 2m >/dev/null
  for domain in $(demo_kubectl get computedomains -o name); do
    in_lab kubectl cliquet wait "$domain" --namespace cliquet-demo --timeout 1m >&2
  done
  echo
  in_lab kubectl cliquet status
  echo
  show_pods
  echo
}

run_acceptance_test() {
  step "Ending the examples, and running the acceptance test on every node"
  in_lab kubectl delete namespace cliquet-demo >/dev/null
  await 60 has_no_domain
  in_lab kubectl cliquet verify
}

has_no_domain() { in_lab kubectl get cliques -o json | jq --exit-status 'all(.items[]; .spec.domains == [])'; }
