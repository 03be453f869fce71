# shellcheck shell=bash
# Unpacks the lab's tools into the cache. Nothing is installed on the host.

# shellcheck source=tests/lab/versions.sh
source "$LAB_SOURCE/versions.sh"

install_tools() {
  [[ ! $CLIQUET_KUBERNETES || -x $CLIQUET_KUBERNETES/kube-apiserver ]] ||
    die "CLIQUET_KUBERNETES is '$CLIQUET_KUBERNETES', which has no kube-apiserver"
  [[ -e $TOOLS/complete ]] && return
  local tool
  for tool in apt-get dpkg curl openssl setsid flock tar; do
    command -v "$tool" >/dev/null || die "the lab needs '$tool' on the PATH"
  done
  mkdir -p "$TOOLS"
  (
    flock 9
    [[ -e $TOOLS/complete ]] && exit
    step "Downloading containerd, etcd and busybox from Debian"
    unpack_debian debian trixie "$(native_architecture)" "${TRIXIE_PACKAGES[@]}"
    unpack_debian debian bookworm "$(native_architecture)" "${BOOKWORM_PACKAGES[@]}"
    unpack_libraries "$(native_architecture)"
    step "Downloading Kubernetes and Helm from conda-forge"
    create_environment conda "${CONDA_PACKAGES[@]}"
    create_environment helm3 "$HELM_3"
    ln -s "$TOOLS/helm3/bin/helm" "$TOOLS/conda/bin/helm3"
    touch "$TOOLS/complete"
  ) 9>"$TOOLS/lock"
}

# once NAME CMD...: for a tool that few commands need.
once() (
  flock 9
  [[ ! -e $TOOLS/$1.complete ]] || exit 0
  "${@:2}"
  touch "$TOOLS/$1.complete"
) 9>"$TOOLS/lock"

unpack_libraries() { unpack_debian "libraries-$1" trixie "$1" "${LIBRARY_PACKAGES[@]}"; }

# create_environment NAME PACKAGE...
create_environment() {
  rm -rf "${TOOLS:?}/$1"
  "$(find_conda)" create --quiet --yes --prefix "$TOOLS/$1" --override-channels --channel conda-forge "${@:2}" >&2
}

find_conda() {
  command -v micromamba || command -v mamba || command -v conda || download_micromamba
}

download_micromamba() {
  local platform=linux-64 url
  [[ $(uname -m) == aarch64 ]] && platform=linux-aarch64
  url=https://github.com/mamba-org/micromamba-releases/releases/download/$MICROMAMBA_RELEASE/micromamba-$platform
  curl --fail --silent --show-error --location --output "$TOOLS/micromamba" "$url" ||
    die "could not download micromamba; install micromamba, mamba or conda"
  chmod +x "$TOOLS/micromamba"
  echo "$TOOLS/micromamba"
}

# The host's own Debian mirror, unless DEBIAN_MIRROR names another.
debian_mirror() {
  # shellcheck disable=SC2016 # apt expands this, not the shell
  local format='$(REPO_URI)' mirror=${DEBIAN_MIRROR:-}
  [[ $mirror ]] || mirror=$(apt-get indextargets --no-release-info --format "$format" | grep '/debian/$' | tail -n 1)
  [[ $mirror ]] || die "this host has no Debian source; set DEBIAN_MIRROR and install debian-archive-keyring"
  echo "$mirror"
}

# unpack_debian FOLDER SUITE ARCHITECTURE NAME=VERSION...: uses a scratch apt state, so the host's stays as it is.
unpack_debian() {
  local folder=$TOOLS/$1 suite=$2 architecture=$3 scratch=$TOOLS/apt mirror package
  shift 3
  mirror=$(debian_mirror)
  rm -rf "$scratch"
  mkdir -p "$scratch"/{lists/partial,cache,parts} "$folder"
  touch "$scratch/status"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$scratch/sources"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources" -o "Dir::Etc::SourceParts=$scratch/parts"
    -o "Dir::State::Lists=$scratch/lists" -o "Dir::State::status=$scratch/status" -o "Dir::Cache=$scratch/cache"
    -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3
    -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture")
  "${apt[@]}" update
  (cd "$scratch" && "${apt[@]}" download "${@/%/*}")
  for package in "$scratch"/*.deb; do dpkg --extract "$package" "$folder"; done
  rm -rf "$scratch"
}
