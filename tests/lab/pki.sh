# shellcheck shell=bash
# The lab's certificate authority and kubeconfigs, all in $STATE/pki.

new_certificate() {
  local name=$1
  shift
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -keyout "$STATE/pki/$name.key" -out "$STATE/pki/$name.crt" "$@" 2>>"$STATE/logs/openssl.log"
}

# issue NAME SUBJECT [ALTERNATIVE_NAMES]
issue() {
  new_certificate "$1" -subj "$2" -CA "$STATE/pki/ca.crt" -CAkey "$STATE/pki/ca.key" \
    -addext basicConstraints=CA:FALSE ${3:+-addext "subjectAltName=$3"}
}

# write_kubeconfig NAME USER_JSON
write_kubeconfig() {
  jq -n --arg server "https://$(<"$STATE/api-address"):6443" --rawfile ca "$STATE/pki/ca.crt" --argjson user "$2" '{
    apiVersion: "v1", kind: "Config", "current-context": "lab",
    contexts: [{name: "lab", context: {cluster: "lab", user: "lab"}}],
    clusters: [{name: "lab", cluster: {server: $server, "certificate-authority-data": ($ca | @base64)}}],
    users: [{name: "lab", user: $user}]
  }' >"$STATE/pki/$1.conf"
}

# issue_kubeconfig NAME SUBJECT
issue_kubeconfig() {
  issue "$1" "$2"
  write_kubeconfig "$1" "$(jq -n --rawfile crt "$STATE/pki/$1.crt" --rawfile key "$STATE/pki/$1.key" \
    '{"client-certificate-data": ($crt | @base64), "client-key-data": ($key | @base64)}')"
}

create_pki() {
  new_certificate ca -subj /CN=cliquet-lab
  openssl ecparam -name prime256v1 -genkey -noout -out "$STATE/pki/service-accounts.key"
  issue apiserver /CN=kube-apiserver "IP:$(<"$STATE/api-address"),IP:10.96.0.1,DNS:kubernetes.default.svc"
  issue_kubeconfig admin /O=system:masters/CN=admin
  issue_kubeconfig controller-manager /CN=system:kube-controller-manager
  issue_kubeconfig scheduler /CN=system:kube-scheduler
  issue_kubeconfig proxy /CN=system:kube-proxy
}
