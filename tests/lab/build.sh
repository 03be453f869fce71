# shellcheck shell=bash disable=SC2034
# Building what a command needs, for this architecture or the other.

PROFILE=${CLIQUET_PROFILE:-dev}
export BINARIES=$CARGO_TARGET_DIR/${PROFILE/#dev/debug}

PRODUCT=(--package={cliquet-{webhook,allocator,plugin,daemon},kubectl-cliquet})
STANDINS=(--package=cliquet-standin-{imex,nvml})
# With the tests, the binaries get the same features as in `cargo test`, and nothing is built twice.
WITH_TESTS=(--workspace --lib --bins --tests --features cliquet-e2e/lab)

# build CARGO_ARGUMENTS...
build() {
  command -v cargo >/dev/null || die "building needs Rust 1.95 or later; see https://rustup.rs"
  step "Building Cliquet ($PROFILE profile)"
  cargo build --locked --manifest-path "$REPO/Cargo.toml" --profile "$PROFILE" "$@"
}

# build_for_lab (kubelet|simulated)
build_for_lab() {
  if [[ $1 == simulated ]]; then build --workspace; else build "${PRODUCT[@]}" "${STANDINS[@]}"; fi
}

rust_target() { echo "$(machine_of "$1")-unknown-linux-gnu"; }

binaries_of() {
  if [[ $1 == "$(native_architecture)" ]]; then echo "$BINARIES"; else echo "${BINARIES%/*}/$(rust_target "$1")/${BINARIES##*/}"; fi
}

install_cross_tools() {
  local platform=linux-aarch64
  [[ $1 == arm64 ]] || platform=linux-64
  step "Downloading a compiler and libraries for $1"
  create_environment "gcc-$1" "gcc_impl_$platform=$CROSS_GCC" "sysroot_$platform=$CROSS_GLIBC"
  unpack_libraries "$1"
}

# build_for ARCHITECTURE CARGO_ARGUMENTS...
build_for() (
  local architecture=$1 target prefix variable flags=()
  shift
  if [[ $architecture != "$(native_architecture)" ]]; then
    target=$(rust_target "$architecture") variable=${target//-/_} flags=(--target "$target")
    prefix=$TOOLS/gcc-$architecture/bin/$(machine_of "$architecture")-conda-linux-gnu
    once "gcc-$architecture" install_cross_tools "$architecture"
    if [[ ! -d $(rustc --print target-libdir --target "$target") ]]; then
      step "Rust has no standard library for $target, so it is built too; 'rustup target add $target' saves that"
      once rust-source create_environment rust-source "rust=$CROSS_RUST" "rust-src=$CROSS_RUST"
      # Build scripts see RUSTC_BOOTSTRAP, and would invalidate the native build if they shared its folder.
      export PATH=$TOOLS/rust-source/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO_BUILD_BUILD_DIR=$CARGO_TARGET_DIR/from-source
      flags+=(-Zbuild-std)
    fi
    export "CC_$variable=$prefix-gcc" "AR_$variable=$prefix-ar" "CARGO_TARGET_${variable^^}_LINKER=$prefix-gcc"
    export STANDIN_LIBRARIES=$TOOLS/libraries-$architecture/usr/lib/${target/-unknown/}
  fi
  build "${flags[@]}" "$@"
)
