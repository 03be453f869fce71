# shellcheck shell=bash
# Each values file in charts/cliquet/distributions, on a lab that imitates what sets its distribution apart.

in_each_node() {
  local name
  while read -r name _; do in_node "$name" bash -ec "$1"; done <"$STATE/nodes"
}

relabel_nodes() { in_lab kubectl label nodes --all nvidia.com/gpu.present- "$1" >/dev/null; }

# Critical Pods need a quota.
gke_before_start() { echo "--admission-control-config-file=$LAB_SOURCE/config/gke-admission.yaml" >"$STATE/apiserver-flags"; }

gke_before_install() {
  relabel_nodes cloud.google.com/gke-gpu=true
  # Its driver root has no C library, and its API server reaches only two ports.
  in_each_node 'mkdir -p /home/kubernetes/bin/nvidia/{bin,lib64} && cd /home/kubernetes/bin/nvidia
    cp -r /run/nvidia/driver/{etc,proc} . && cp /run/nvidia/driver/usr/bin/* bin/
    cp /run/nvidia/driver/usr/lib64/* /usr/lib/*/libstdc++.so.6 lib64/ && umount -n /run/nvidia/driver
    nft "add table ip gke; add chain ip gke forward { type filter hook forward priority 0; }
      add rule ip gke forward ip saddr '"$API_ADDRESS"' ct state new tcp dport != { 443, 10250 } drop"'
}

openshift_before_start() {
  printf '%s\n' --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true \
    >"$STATE/apiserver-flags"
}

openshift_before_install() {
  in_lab kubectl apply --filename "$LAB_SOURCE/config/openshift-constraints.yaml" >/dev/null
  await 30 in_lab kubectl get serviceaccount default
  await 30 refuses_a_fixed_uid
}

refuses_a_fixed_uid() {
  local said
  ! said=$(in_lab kubectl run probe --image none --dry-run=server --overrides '{"spec": {"securityContext": {"runAsUser": 65532}}}' 2>&1) &&
    [[ $said == *'range of its namespace'* ]]
}

# The driver is part of the node's own image.
aks_before_install() {
  relabel_nodes kubernetes.azure.com/accelerator=nvidia
  in_each_node 'cd /run/nvidia/driver && cp usr/bin/* /opt/bin/ && cp usr/lib64/* / && cp -r etc/standin /etc/
    mount -n --bind proc/devices /proc/devices && mount -n --bind proc/driver /proc/driver'
}

# Its enforcer takes over the selectors of every webhook that has not opted out.
aks_after_install() {
  local configuration=mutatingwebhookconfiguration/cliquet-webhook
  [[ $(in_lab kubectl get $configuration -o json | jq -r '.metadata.annotations["admissions.enforcer/disabled"]') == true ]] ||
    in_lab kubectl patch $configuration --field-manager admissionsenforcer --type json --patch \
      '[{op: add, path: /webhooks/1/namespaceSelector/matchExpressions, value: [{key: control-plane, operator: DoesNotExist}]}]'
}

operator_crd() {
  in_lab kubectl create --dry-run=client --filename "$REPO/charts/cliquet/files/computedomains.yaml" -o json |
    jq '.spec.versions[0] |= (del(.additionalPrinterColumns) | .schema.openAPIV3Schema.properties |=
      (del(.status.properties.conditions) | .spec.required = ["channel", "numNodes"] | .status.required = ["status"]))'
}

# It owns the ComputeDomain CRD, which has no conditions, and at first runs its own driver for them.
gpu-operator_before_install() {
  local hooks=$STATE/hooks.yaml said
  operator_crd | in_lab kubectl apply --server-side --field-manager gpu-operator --filename - >/dev/null
  in_lab kubectl create namespace cliquet-system >/dev/null
  render_hooks driver-guards >"$hooks"
  in_lab kubectl create --filename - >/dev/null <<<'{"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass",
    "metadata": {"name": "compute-domain-daemon.nvidia.com"}, "spec": {}}'
  run_hooks "$hooks" rival-guard Failed
  said=$(in_lab kubectl --namespace cliquet-system logs job/cliquet-rival-guard)
  [[ $said == *draDriver.computeDomains.enabled=false* ]] || die "the guard said: $said"
  in_lab kubectl delete --filename "$hooks" >/dev/null
  in_lab kubectl delete deviceclass compute-domain-daemon.nvidia.com >/dev/null
  run_hooks "$hooks" rival-guard Complete
  in_lab kubectl delete --filename "$hooks" >/dev/null
  render_hooks crds >"$hooks"
  run_hooks "$hooks" crds Complete
  in_lab kubectl delete --filename "$hooks" >/dev/null
  in_lab kubectl get crd cliques.cliquet.dev fabricnodes.cliquet.dev >/dev/null
}

# As Argo CD does: it renders with no cluster, and runs the hooks first.
render_hooks() {
  in_lab helm template cliquet "$CHART" --namespace cliquet-system --kube-version 1.34.0 --values "$LAB_SOURCE/config/values.yaml" \
    --show-only "templates/$1.yaml"
}

# run_hooks FILE JOB CONDITION
run_hooks() {
  in_lab kubectl create --filename "$1" >/dev/null
  in_lab kubectl --namespace cliquet-system wait "job/cliquet-$2" --for "condition=$3" --timeout 2m >/dev/null
}

gpu-operator_after_install() {
  [[ $(in_lab kubectl get crd computedomains.resource.nvidia.com -o json | jq '.spec.versions[0].additionalPrinterColumns') == null ]] ||
    die "installing has overwritten the Operator's CRD"
}

step_of() { if declare -F "$1" >/dev/null; then echo "$1"; else echo true; fi; }

# shellcheck disable=SC2034 # lab_up reads what is set here
test_distribution() (
  step "Imitating $1"
  CHART_FLAGS+=(--values "$REPO/charts/cliquet/distributions/$1.yaml")
  BEFORE_START=$(step_of "$1_before_start") BEFORE_INSTALL=$(step_of "$1_before_install")
  remove_lab_on_exit
  lab_up kubelet 1 2
  "$(step_of "$1_after_install")"
  in_lab helm upgrade cliquet "$CHART" --namespace cliquet-system --reuse-values --wait >/dev/null
  in_lab helm test cliquet --namespace cliquet-system --logs | sed -n '/^POD LOGS/,$p'
)

test_distributions() {
  local file
  require_kubelets
  build "${WITH_TESTS[@]}"
  for file in "$REPO"/charts/cliquet/distributions/*.yaml; do test_distribution "$(basename "$file" .yaml)"; done
}
