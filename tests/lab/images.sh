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

# store_manifest LAYOUT ARCHITECTURE ROOTFS: stores an image of one layer, and prints its descriptor.
store_manifest() {
  local layout=$1 architecture=$2 rootfs=$3 layer config
  chmod 755 "$rootfs"
  layer=$(pack_folder "$rootfs" . | store_blob "$layout" layer.v1.tar)
  config=$(jq -n --argjson layer "$layer" --arg architecture "$architecture" '{
    os: "linux", architecture: $architecture, rootfs: {type: "layers", diff_ids: [$layer.digest]},
    config: {Env: ["PATH=/usr/local/bin:/bin"], Cmd: $ARGS.positional}
  }' --args "${@:4}" | store_blob "$layout" config.v1+json)
  jq -n --argjson layer "$layer" --argjson config "$config" '{
    schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", config: $config, layers: [$layer]
  }' | store_blob "$layout" manifest.v1+json |
    jq --arg architecture "$architecture" '.platform = {os: "linux", architecture: $architecture}'
}

# pack_image ARCHIVE NAME FOLDER [COMMAND...]: writes an OCI archive of one index. The same files give the same bytes.
# The folder has a root for each architecture, under that name.
pack_image() {
  local archive=$1 name=$2 layout rootfs index
  layout=$(mktemp -d "$CLIQUET_CACHE/layout.XXXX")
  mkdir -p "$layout/blobs/sha256"
  index=$(for rootfs in "$3"/*; do store_manifest "$layout" "${rootfs##*/}" "$rootfs" "${@:4}"; done |
    jq --slurp '{schemaVersion: 2, mediaType: "application/vnd.oci.image.index.v1+json", manifests: .}')
  store_blob "$layout" index.v1+json <<<"$index" | jq --arg name "$name" '{schemaVersion: 2, manifests: [. + {annotations: {
    "io.containerd.image.name": $name, "org.opencontainers.image.ref.name": ($name | sub(".*:"; ""))
  }}]}' >"$layout/index.json"
  echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
  pack_folder "$layout" oci-layout index.json blobs >"$archive"
  rm -rf "$layout"
}

# add_busybox ROOT FOLDER: with a link for each of its commands that is not there yet.
add_busybox() {
  local applet
  install -D "$TOOLS/debian/usr/bin/busybox" "$1/$2/busybox"
  install -d -m 1777 "$1/tmp"
  for applet in $("$1/$2/busybox" --list); do
    [[ -e $1/$2/$applet ]] || ln -s busybox "$1/$2/$applet"
  done
}

pack_busybox() {
  local rootfs
  rootfs=$STATE/images/busybox/$(native_architecture)
  add_busybox "$rootfs" bin
  pack_image "$STATE/images/busybox.tar" lab.test/busybox:1 "${rootfs%/*}" sh
  pack_image "$STATE/images/pause.tar" lab.test/pause:1 "${rootfs%/*}" sleep infinity
  rm -rf "${rootfs%/*}"
}

# copy_libraries FROM_ROOT TO_ROOT ARCHITECTURE NAME...: the loader, the C library, and those named.
copy_libraries() {
  local folder loader=lib/ld-linux-aarch64.so.1 name
  folder=lib/$(machine_of "$3")-linux-gnu
  [[ $3 == arm64 ]] || loader=lib64/ld-linux-x86-64.so.2
  install -D "$1/usr/$folder/${loader#*/}" "$2/$loader"
  for name in libc.so.6 libm.so.6 libgcc_s.so.1 libz.so.1 "${@:4}"; do install -D "$1/usr/$folder/$name" "$2/$folder/$name"; done
}

# write_rootfs FOLDER ARCHITECTURE: the five binaries, with the C library that they were built for.
write_rootfs() {
  local libraries=$TOOLS/libraries-$2 strip=()
  # Symbols are half of a debug build, and every node of a lab imports the image.
  [[ $2 != "$(native_architecture)" ]] || libraries=/ strip=(--strip)
  install "${strip[@]}" -D -t "$1/usr/local/bin" "$(binaries_of "$2")"/{cliquet-{webhook,allocator,plugin,daemon},kubectl-cliquet}
  # NVML is loaded into our own process, and so is IMEX where the driver root has no C library.
  copy_libraries "$libraries" "$1" "$2" lib{dl.so.2,pthread.so.0,rt.so.1,resolv.so.2}
  install -D -m 644 /dev/stdin "$1/etc/nsswitch.conf" <<<'hosts: files dns'
}

# pack_cliquet ARCHIVE NAME ARCHITECTURE...
pack_cliquet() {
  local folder architecture
  folder=$(mktemp -d "$CLIQUET_CACHE/rootfs.XXXX")
  for architecture in "${@:3}"; do write_rootfs "$folder/$architecture" "$architecture"; done
  pack_image "$1" "$2" "$folder"
  rm -rf "$folder"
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
