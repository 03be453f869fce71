//! Talking to the API server: bounded calls, lists, watches and leader election.

mod calls;
pub mod lease;
mod list;
mod watch;

use anyhow::{Context, Result};
pub use calls::{CallError, Limiter, Pacer, call};
use kube::{Client, Config};
pub use list::list;
pub use watch::{Change, events, named, watch};

/// The cryptography behind all of Cliquet's TLS.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Connects with the Pod's service account, or with the kubeconfig outside a cluster.
pub async fn connect() -> Result<Client> {
    client_for(Config::infer().await.context("cannot find a cluster to connect to")?)
}

/// A client that leaves retries to its caller.
pub fn client_for(mut config: Config) -> Result<Client> {
    // An error means that a provider is installed already.
    let _ = crypto_provider().install_default();
    // The client's own retries would repeat a stale write for minutes; callers decide afresh instead.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}
