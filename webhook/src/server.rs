//! The HTTPS server and its routes.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state, map_response_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use rustls::ServerConfig;
use tokio::sync::Semaphore;
use tracing::warn;

use crate::hook::Hook;
use crate::review::{Settings, answer};

/// The API server takes objects of up to 3 MiB, and JSON can spend six bytes on escaping one.
pub const MAX_BODY_BYTES: usize = 20 << 20;

/// More than the writes that several API servers have in flight by default.
const MAX_IN_FLIGHT: usize = 2048;
/// The API server has given up long before.
const DEADLINE: Duration = Duration::from_secs(30);

/// `POST /mutate`, `POST /place`, `POST /prefer` and `POST /check`.
pub fn routes(settings: Settings) -> Router {
    let handler = |hook| {
        post(async move |State(settings): State<Arc<Settings>>, body| respond(body, hook, &settings).await)
    };
    Router::new()
        .route("/mutate", handler(Hook::Mutate))
        .route("/place", handler(Hook::Place))
        .route("/prefer", handler(Hook::Prefer))
        .route("/check", handler(Hook::Check))
        .with_state(Arc::new(settings))
}

/// The same routes, but once `is_retiring` is set, each answer asks its caller to hang up.
pub fn retiring(routes: Router, is_retiring: Arc<AtomicBool>) -> Router {
    let mark = async |State(is_retiring): State<Arc<AtomicBool>>, mut response: Response| {
        if is_retiring.load(Ordering::Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    };
    routes.layer(map_response_with_state(is_retiring, mark))
}

/// Serves routes over TLS and within the limits, until the handle shuts it down.
pub async fn serve(
    listener: TcpListener,
    tls: ServerConfig,
    routes: Router,
    handle: Handle<SocketAddr>,
) -> io::Result<()> {
    let limited = routes
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(Arc::new(Semaphore::new(MAX_IN_FLIGHT)), within_limits));
    let acceptor =
        RustlsAcceptor::new(RustlsConfig::from_config(tls.into())).acceptor(NoDelayAcceptor::new());
    axum_server::from_tcp(listener)?
        .acceptor(acceptor)
        .handle(handle)
        .serve(limited.into_make_service())
        .await
}

async fn within_limits(State(room): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let Ok(_permit) = room.try_acquire() else {
        return (StatusCode::TOO_MANY_REQUESTS, format!("{MAX_IN_FLIGHT} reviews are in flight\n"))
            .into_response();
    };
    let answer = tokio::time::timeout(DEADLINE, next.run(request)).await;
    answer.unwrap_or_else(|_| {
        (StatusCode::REQUEST_TIMEOUT, format!("no review within {DEADLINE:?}\n")).into_response()
    })
}

async fn respond(body: Bytes, hook: Hook, settings: &Settings) -> Response {
    match answer(&body, hook, settings).await {
        Ok(review) => ([(CONTENT_TYPE, "application/json")], review).into_response(),
        Err(error) => {
            warn!(%error, "refused a request");
            (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response()
        }
    }
}
