//! Growing delays between retries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Far more doublings than any limit takes.
const MOST_STEPS: usize = 32;

/// A delay that doubles up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    delays: ExponentialBuilder,
    step: usize,
}

impl Backoff {
    /// Each delay is cut by up to a half at random, so that those who failed together do not come back together.
    pub const fn new(first: Duration, limit: Duration) -> Self {
        // The jitter adds up to the same again.
        let halved = Self::steady(first.checked_div(2).unwrap(), limit.checked_div(2).unwrap());
        Self { delays: halved.delays.with_jitter(), step: 0 }
    }

    /// With no jitter, for what concerns only one node.
    pub const fn steady(first: Duration, limit: Duration) -> Self {
        Self {
            delays: ExponentialBuilder::new().with_min_delay(first).with_max_delay(limit).without_max_times(),
            step: 0,
        }
    }

    /// The delay before the next try.
    pub fn delay(&mut self) -> Duration {
        let delay = self.delays.build().nth(self.step).expect("there is no last try");
        self.step = (self.step + 1).min(MOST_STEPS);
        delay
    }

    /// Starts over, after a success.
    pub fn reset(&mut self) {
        self.step = 0;
    }
}

impl Default for Backoff {
    /// For calls to the API server.
    fn default() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(10))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn delays_double_to_the_limit_and_differ() {
        let (mut backoff, second) =
            (Backoff::new(Duration::from_secs(2), Duration::from_secs(8)), Duration::from_secs(1));
        let delays: Vec<_> = (0..100).map(|_| backoff.delay()).collect();
        let most = [2, 4].into_iter().chain(std::iter::repeat(8)).map(|seconds| second * seconds);
        assert!(delays.iter().zip(most).all(|(delay, most)| (most / 2..=most).contains(delay)), "{delays:?}");
        assert!(BTreeSet::from_iter(delays).len() > 50);
    }
}
