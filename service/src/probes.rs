//! `/healthz` and `/readyz`.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

/// Serves the probes in the background. `ready` gives the reason when the process is not ready.
pub async fn serve<F>(address: SocketAddr, ready: F) -> Result<()>
where
    F: Fn() -> Result<(), &'static str> + Clone + Send + Sync + 'static,
{
    let readyz = async move || ready().map(|()| "ok").map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why));
    let routes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readyz));
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
