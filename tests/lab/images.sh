# shellcheck shell=bash
# Builds images without a container engine, and imports them into every node.

# store_blob LAYOUT TYPE: stores standard input, and prints its descriptor.
store_blob() {
  local digest
  cat >"$1/blob"
  digest=$(sha256sum "$1/blob" | cut -d' ' -f1)
  mv "$1/blob" "$1/blobs/sha256/$digest"
  jq -nc --arg type "application/vnd.oci.image.$2" --arg digest "sha256:$digest" \
    --argjson size "$(stat -c %s "$1/blobs/sha256/$digest")" '{mediaType: $type, digest: $digest, size: $size}'
}

pack_folder() { tar -C "$1" --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 -cf - "${@:2}"; }

# pack_image ARCHIVE NAME ROOTFS [COMMAND...]: writes an OCI archive of one layer. The same files give the same bytes.
pack_image() {
  local archive=$1 name=$2 rootfs=$3 layout layer config manifest
  shift 3
  layout=$(mktemp -d "$CLIQUET_CACHE/layout.XXXX")
  mkdir -p "$layout/blobs/sha256"
  chmod 755 "$rootfs"
  layer=$(pack_folder "$rootfs" . | store_blob "$layout" layer.v1.tar)
  config=$(jq -n --argjson layer "$layer" --arg architecture "$(dpkg --print-architecture)" '{
    os: "linux", architecture: $architecture, rootfs: {type: "layers", diff_ids: [$layer.digest]},
    config: {Env: ["PATH=/usr/local/bin:/bin"], Cmd: $ARGS.positional}
  }' --args "$@" | store_blob "$layout" config.v1+json)
  manifest=$(jq -n --argjson layer "$layer" --argjson config "$config" '{
    schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", config: $config, layers: [$layer]
  }' | store_blob "$layout" manifest.v1+json)
  jq --arg name "$name" '{schemaVersion: 2, manifests: [. + {annotations: {
    "io.containerd.image.name": $name, "org.opencontainers.image.ref.name": ($name | sub(".*:"; ""))
  }}]}' <<<"$manifest" >"$layout/index.json"
  echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
  pack_folder "$layout" oci-layout index.json blobs >"$archive"
  rm -rf "$layout"
}

pack_busybox() {
  local rootfs=$STATE/images/busybox applet
  install -D "$TOOLS/debian/usr/bin/busybox" "$rootfs/bin/busybox"
  install -d -m 1777 "$rootfs/tmp"
  for applet in $("$rootfs/bin/busybox" --list); do
    [[ -e $rootfs/bin/$applet ]] || ln -s busybox "$rootfs/bin/$applet"
  done
  pack_image "$STATE/images/busybox.tar" lab.test/busybox:1 "$rootfs" sh
  pack_image "$STATE/images/pause.tar" lab.test/pause:1 "$rootfs" sleep infinity
  rm -rf "$rootfs"
}

# pack_cliquet ARCHIVE NAME: the four binaries, with this host's C library.
pack_cliquet() {
  local rootfs library libc
  rootfs=$(mktemp -d "$CLIQUET_CACHE/rootfs.XXXX")
  install -D -t "$rootfs/usr/local/bin" "$BINARIES"/cliquet-{webhook,allocator,plugin,daemon}
  ldd "$rootfs"/usr/local/bin/* | grep -oP '^\s.*?\K/\S+' | sort -u | while read -r library; do
    install -D "$library" "$rootfs$library"
  done
  # The host driver's NVML and IMEX link against these parts of glibc too.
  libc=$(ldd "$BINARIES/cliquet-daemon" | grep -oP '/\S+(?=/libc\.so)')
  install -t "$rootfs$libc" "$libc"/lib{dl.so.2,pthread.so.0,rt.so.1,m.so.6,resolv.so.2}
  install -D -m 644 /dev/stdin "$rootfs/etc/nsswitch.conf" <<<'hosts: files dns'
  pack_image "$1" "$2" "$rootfs"
  rm -rf "$rootfs"
}

import_images() {
  local node archive pid importing=()
  while read -r node _; do
    (
      await 60 in_node "$node" test -S /run/containerd/containerd.sock
      for archive in "$STATE"/images/*.tar; do
        in_node "$node" ctr --namespace k8s.io images import - <"$archive" >/dev/null
      done
    ) &
    importing+=($!)
  done <"$STATE/nodes"
  for pid in "${importing[@]}"; do wait "$pid"; done
  rm "$STATE"/images/*.tar
}
