//! The HTTP routes.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use tracing::warn;

use crate::review::{Hook, Settings, answer};

/// The API server takes objects of up to 3 MiB, and JSON can spend six bytes on escaping one.
pub const MAX_BODY_BYTES: usize = 20 << 20;

/// `POST /mutate` and `POST /prefer`.
pub fn routes(settings: Settings) -> Router {
    let handler =
        |hook| post(async move |State(settings): State<Arc<Settings>>, body| respond(body, hook, &settings));
    Router::new()
        .route("/mutate", handler(Hook::Mutate))
        .route("/prefer", handler(Hook::Prefer))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(settings))
}

fn respond(body: Bytes, hook: Hook, settings: &Settings) -> Response {
    match answer(&body, hook, settings) {
        Ok(review) => ([(CONTENT_TYPE, "application/json")], review.to_string()).into_response(),
        Err(error) => {
            warn!(%error, "refused a request");
            (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response()
        }
    }
}
