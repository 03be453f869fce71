//! `/healthz`, `/readyz` and `/metrics`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::encoding::text::encode;
pub use prometheus_client::registry::Registry;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Listens without blocking. `[::]` means every address, also on a kernel without IPv6.
pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let fallback =
        (address.ip() == Ipv6Addr::UNSPECIFIED).then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    let addresses: Vec<_> = [address].into_iter().chain(fallback).collect();
    let listener = TcpListener::bind(&*addresses).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// The answer to a scrape.
pub fn exposition(metrics: &Registry) -> Response {
    let mut text = String::new();
    encode(&mut text, metrics)
        .map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
        .or(Err(StatusCode::INTERNAL_SERVER_ERROR))
        .into_response()
}

/// The three routes. `ready` gives the reason when the process is not ready.
pub fn routes<F>(metrics: Registry, ready: F) -> Router
where
    F: Fn() -> Result<(), &'static str> + Clone + Send + Sync + 'static,
{
    let readyz = async move || ready().map(|()| "ok").map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why));
    let metrics = Arc::new(metrics);
    Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(readyz))
        .route("/metrics", get(async move || exposition(&metrics)))
}

/// Serves them in the background.
pub fn serve(address: SocketAddr, routes: Router) -> Result<()> {
    let listener = tokio::net::TcpListener::from_std(listen(address)?)?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
