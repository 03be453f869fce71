//! Serves the meter. It names namespaces, which customers must not learn of each other, so it asks for a token.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use cliquet_service::probes::{Registry, exposition};
use subtle::ConstantTimeEq;

const REFUSAL: &str = "These series name namespaces. Send the key `token` of the Secret cliquet-meter, \
    which is in Cliquet's namespace, as a bearer token.\n";

/// The file is read for each request, as kubelet fills it late and replaces it.
pub fn meter_route(meter: Registry, token_file: PathBuf) -> Router {
    let meter = Arc::new(meter);
    let answer = async move |headers: HeaderMap| match bears_token(&headers, &token_file).await {
        Ok(true) => exposition(&meter),
        Ok(false) => (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], REFUSAL).into_response(),
        Err(error) => {
            let why = format!(
                "The token cannot be read: {error}. Run helm upgrade --reuse-values, which brings the Secret \
                 cliquet-meter back. It arrives here within two minutes.\n"
            );
            (StatusCode::SERVICE_UNAVAILABLE, why).into_response()
        }
    };
    Router::new().route("/metrics/namespaces", get(answer))
}

async fn bears_token(headers: &HeaderMap, token_file: &Path) -> std::io::Result<bool> {
    let token = tokio::fs::read(token_file).await?;
    let given = headers.get(AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
    Ok(given.is_some_and(|given| !given.is_empty() && given.ct_eq(token.trim_ascii()).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_whole_token_opens_it_and_an_empty_or_missing_file_opens_it_to_nobody() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (stored, given, opens) in [
            ("secret\n", "Bearer secret", true),
            ("secret", "Bearer secre", false),
            ("secret", "secret", false),
            ("", "Bearer ", false),
        ] {
            std::fs::write(&file, stored).unwrap();
            let headers = HeaderMap::from_iter([(AUTHORIZATION, given.parse().unwrap())]);
            assert_eq!(bears_token(&headers, file.path()).await.unwrap(), opens, "{stored:?} {given:?}");
        }
        assert!(!bears_token(&HeaderMap::new(), file.path()).await.unwrap());
        assert!(bears_token(&HeaderMap::new(), &file.path().join("gone")).await.is_err());
    }
}
