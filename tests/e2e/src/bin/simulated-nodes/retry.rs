use std::time::Duration;

pub async fn pause_after(object: &str, error: &anyhow::Error) {
    tracing::warn!(object, error = format!("{error:#}"), "retrying");
    tokio::time::sleep(Duration::from_millis(200)).await;
}
