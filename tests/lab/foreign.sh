# shellcheck shell=bash
# The image's plugin and daemon for the other architecture, under qemu-user, on simulated nodes.

# Unpacks one architecture's layer from an OCI archive, by way of its index.
unpack_image() {
  local archive=$1 digest
  blob() { tar -xOf "$archive" "blobs/${1/://}"; }
  digest=$(tar -xOf "$archive" index.json | jq -r '.manifests[0].digest')
  digest=$(blob "$digest" | jq -er --arg wanted "$2" '.manifests[] | select(.platform.architecture == $wanted).digest')
  mkdir -p "$3"
  blob "$(blob "$digest" | jq -r '.layers[0].digest')" | tar -x -C "$3"
}

foreign_architecture() { if [[ $(native_architecture) == amd64 ]]; then echo arm64; else echo amd64; fi; }

# Has the kernel run such binaries through qemu. In a user namespace, that changes nothing for the host.
register_qemu() {
  local machine
  machine=$(machine_of "$(foreign_architecture)")
  mount -n -t binfmt_misc none /proc/sys/fs/binfmt_misc || die "running another architecture needs Linux 6.7 or later"
  awk -F: -v OFS=: -v qemu="$TOOLS/qemu/usr/bin/qemu-$machine" '/^:/ { $7 = qemu; $8 = "F"; print }' \
    "$TOOLS/qemu/usr/share/qemu/binfmt.d/qemu-$machine.conf" >/proc/sys/fs/binfmt_misc/register
}

test_foreign() {
  local architecture folder=$CLIQUET_CACHE/foreign-test
  architecture=$(foreign_architecture)
  once qemu unpack_debian qemu trixie "$(native_architecture)" "$QEMU"
  build "${WITH_TESTS[@]}"
  build_for "$architecture" "${PRODUCT[@]}" "${STANDINS[@]}"
  rm -rf "$folder"
  write_image "$folder"
  unpack_image "$folder/$(image_file)" "$architecture" "$folder/root"
  FOREIGN_ROOT=$folder/root unshare --map-root-user --mount "$REPO/dev" test foreign_nodes
  rm -rf "$folder"
}

test_foreign_nodes() (
  register_qemu
  QEMU_LD_PREFIX=$FOREIGN_ROOT "$FOREIGN_ROOT/usr/local/bin/kubectl-cliquet" --version
  # shellcheck disable=SC2034 # start_simulated_lab reads them
  NODE_ROOT=$FOREIGN_ROOT NODE_ARCHITECTURE=$(foreign_architecture)
  remove_lab_on_exit
  lab_up simulated 2 2
  run_demo
)
