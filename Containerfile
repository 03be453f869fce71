# One image for all four components. It needs glibc: the host driver's NVML and IMEX are loaded into it.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p cliquet-webhook -p cliquet-allocator -p cliquet-plugin -p cliquet-daemon -p kubectl-cliquet

FROM scratch AS cli
COPY --from=build /source/target/release/kubectl-cliquet /

FROM debian:trixie-slim
COPY --from=build /source/target/release/cliquet-webhook /source/target/release/cliquet-allocator \
    /source/target/release/cliquet-plugin /source/target/release/cliquet-daemon \
    /source/target/release/kubectl-cliquet /usr/local/bin/
