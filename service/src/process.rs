//! Logs, signals and locks.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Sends one JSON object per line to standard error. `CLIQUET_LOG` sets the level.
pub fn init_logs() {
    let filter = EnvFilter::try_from_env("CLIQUET_LOG").unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
    logs.with_env_filter(filter).with_writer(std::io::stderr).init();
}

/// Catches SIGTERM and SIGINT from now on. The future ends at the first, with its name.
pub fn termination() -> std::io::Result<impl Future<Output = &'static str>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        }
    })
}

/// Locks a mutex, also after a panic in one request, which must not take the others down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
