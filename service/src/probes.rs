//! `/healthz` and `/readyz`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

/// Listens without blocking. `[::]` means every address, also on a kernel without IPv6.
pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let fallback =
        (address.ip() == Ipv6Addr::UNSPECIFIED).then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    let addresses: Vec<_> = [address].into_iter().chain(fallback).collect();
    let listener = TcpListener::bind(&*addresses).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Serves the probes in the background. `ready` gives the reason when the process is not ready.
pub async fn serve<F>(address: SocketAddr, ready: F) -> Result<()>
where
    F: Fn() -> Result<(), &'static str> + Clone + Send + Sync + 'static,
{
    let readyz = async move || ready().map(|()| "ok").map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why));
    let routes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readyz));
    let listener = tokio::net::TcpListener::from_std(listen(address)?)?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
