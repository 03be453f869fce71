# shellcheck shell=bash
# Builds the lab's images without a container engine, and imports them into every node.

# pack_image NAME ROOTFS [COMMAND...]: writes a one-layer archive into $STATE/images.
pack_image() {
  local name=$1 rootfs=$2 work digest
  shift 2
  work=$(mktemp -d "$STATE/images/work.XXXX")
  tar -C "$rootfs" --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 -cf "$work/layer.tar" .
  digest=$(sha256sum "$work/layer.tar" | cut -d' ' -f1)
  jq -n --arg layer "sha256:$digest" --arg architecture "$(dpkg --print-architecture)" '{
    os: "linux", architecture: $architecture, rootfs: {type: "layers", diff_ids: [$layer]},
    config: {Env: ["PATH=/usr/local/bin:/bin"], Cmd: $ARGS.positional}
  }' --args "$@" >"$work/config.json"
  jq -n --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$work/manifest.json"
  tar -C "$work" -cf "$STATE/images/${name//[\/:]/-}.tar" manifest.json config.json layer.tar
  rm -rf "$work"
}

pack_busybox() {
  local rootfs=$STATE/images/busybox applet
  install -D "$TOOLS/debian/usr/bin/busybox" "$rootfs/bin/busybox"
  install -d -m 1777 "$rootfs/tmp"
  for applet in $("$rootfs/bin/busybox" --list); do
    [[ -e $rootfs/bin/$applet ]] || ln -s busybox "$rootfs/bin/$applet"
  done
  pack_image lab.test/busybox:1 "$rootfs" sh
  pack_image lab.test/pause:1 "$rootfs" sleep infinity
  rm -rf "$rootfs"
}

pack_cliquet() {
  local rootfs=$STATE/images/cliquet library libc
  install -D -t "$rootfs/usr/local/bin" "$BINARIES"/cliquet-{webhook,allocator,plugin,daemon}
  ldd "$rootfs"/usr/local/bin/* | grep -oP '^\s.*?\K/\S+' | sort -u | while read -r library; do
    install -D "$library" "$rootfs$library"
  done
  # The host driver's NVML and IMEX link against these parts of glibc too.
  libc=$(ldd "$BINARIES/cliquet-daemon" | grep -oP '/\S+(?=/libc\.so)')
  install -t "$rootfs$libc" "$libc"/lib{dl.so.2,pthread.so.0,rt.so.1,m.so.6,resolv.so.2}
  install -D -m 644 /dev/stdin "$rootfs/etc/nsswitch.conf" <<<'hosts: files dns'
  pack_image lab.test/cliquet:dev "$rootfs"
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
