# shellcheck shell=bash disable=SC2034
# Everything that the lab downloads.

CONDA_PACKAGES=(
  kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3
  kubernetes-helm=4.2.0 runc=1.4.1 cni-plugins=1.3.0 jq=1.8.2 shellcheck=0.11.0
  prometheus=2.34.0 cargo-deny=0.19.0 actionlint=1.7.12
)
# In an environment of its own, as `helm3`.
HELM_3=kubernetes-helm=3.19.0

# Debian keeps only the newest revision of a package, so these pin the upstream version.
# All of them run on glibc 2.36.
TRIXIE_PACKAGES=(containerd=1.7.24 etcd-server=3.5.16 busybox-static=1:1.37.0)
BOOKWORM_PACKAGES=(
  nftables=1.0.6 libnftables1=1.0.6 libnftnl11=1.2.4 libmnl0=1.0.4
  libxtables12=1.8.9 libjansson4=2.14 libedit2=3.1 tini=0.19.0
  # For promtool, which conda-forge lacks. This server has no Kubernetes discovery, so the other comes first.
  prometheus=2.42.0
)

# From trixie: the libraries of a driver root, which are thus not those of the image, and of a foreign image.
LIBRARY_PACKAGES=(libc6=2.41 libgcc-s1=14 'libstdc++6=14' zlib1g=1:1.3)
# For the other architecture. This Rust is used only where the host's has no standard library for it.
CROSS_GCC=14.3.0 CROSS_GLIBC=2.28 CROSS_RUST=1.95.0
QEMU=qemu-user=1:10.0

MICROMAMBA_RELEASE=2.3.2-0
