//! Logs, signals and flags.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::SignedDuration;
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

/// Reads the time in a flag.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<SignedDuration>().ok().filter(|time| time.as_hours() <= 24 * 365);
    parsed
        .and_then(|time| time.try_into().ok())
        .ok_or("it must be a time of up to a year, such as 90s, 10m or 2h")
}
