use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use crate::process::lock;

const DEADLINE: Duration = Duration::from_secs(10);

/// Why a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The server answered with an error.
    #[error("{message}")]
    Refused {
        /// The HTTP status.
        code: u16,
        /// The server's words.
        message: String,
    },
    /// There was no answer, so the call may or may not have taken effect.
    #[error("{0}")]
    Unanswered(String),
}

impl CallError {
    /// Whether the object does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { code: 404, .. })
    }

    /// Whether the caller lacks a right.
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { code: 403, .. })
    }

    /// Whether the same call may well succeed later.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unanswered(_) | Self::Refused { code: 401 | 403 | 429 | 500.., .. })
    }

    /// Whether someone else changed or created the object first.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { code: 409, .. })
    }
}

/// Makes a call with a deadline, which the client does not have by itself.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    match timeout(DEADLINE, request).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => {
            Err(CallError::Refused { code: status.code, message: status.message })
        }
        Ok(Err(error)) => Err(CallError::Unanswered(format!("{:#}", anyhow::Error::new(error)))),
        Err(_) => Err(CallError::Unanswered(format!("the API server did not answer within {DEADLINE:?}"))),
    }
}

/// Bounds the rate of calls.
pub struct Pacer {
    interval: Duration,
    /// When the calls admitted so far would have ended at the steady rate.
    drained: Mutex<Instant>,
}

impl Pacer {
    /// Allows `per_second` calls a second, and a second's worth at once after a pause.
    pub fn new(per_second: u32) -> Self {
        Self { interval: Duration::from_secs(1) / per_second.max(1), drained: Mutex::new(Instant::now()) }
    }

    /// Waits until one more call may be made.
    pub async fn wait(&self) {
        let now = Instant::now();
        let backlog = {
            let mut drained = lock(&self.drained);
            *drained = now.max(*drained) + self.interval;
            *drained - now
        };
        if let Some(wait) = backlog.checked_sub(Duration::from_secs(1)) {
            sleep_until(now + wait).await;
        }
    }
}

/// Bounds the rate of calls, and how many are in flight, since each holds a connection.
pub struct Limiter {
    pacer: Pacer,
    in_flight: Semaphore,
}

impl Limiter {
    /// The rate is that of a [`Pacer`].
    pub fn new(per_second: u32, in_flight: usize) -> Self {
        Self { pacer: Pacer::new(per_second), in_flight: Semaphore::new(in_flight) }
    }

    /// Waits for its turn, then makes the call with a deadline.
    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
        let _permit = self.in_flight.acquire().await;
        self.pacer.wait().await;
        call(request).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let (limiter, start) = (Limiter::new(10, 4), Instant::now());
        let mut times = Vec::new();
        for _ in 0..30 {
            times.push(limiter.call(async { Ok(start.elapsed()) }).await.unwrap());
        }
        assert_eq!((times[9], times[29]), (Duration::ZERO, Duration::from_secs(2)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_is_an_error() {
        assert!(matches!(call::<()>(std::future::pending()).await, Err(CallError::Unanswered(_))));
    }
}
