use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

/// Answers "has this been so for that long?". A timer that one plan does not ask about starts afresh in the next.
#[derive(Debug, Default)]
pub(super) struct Timers {
    now: Timestamp,
    earlier: HashMap<String, Timestamp>,
    running: HashMap<String, Timestamp>,
    pub wake_at: Option<Timestamp>,
}

impl Timers {
    pub fn begin_plan(&mut self, now: Timestamp) {
        *self = Self { now, earlier: std::mem::take(&mut self.running), ..Self::default() };
    }

    pub fn since(&mut self, condition: &str) -> Timestamp {
        let since = self.earlier.get(condition).copied().unwrap_or(self.now);
        *self.running.entry(condition.to_owned()).or_insert(since)
    }

    pub fn has_held(&mut self, condition: &str, duration: Duration) -> bool {
        let since = self.since(condition);
        self.has_passed(since + duration)
    }

    pub fn has_passed(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= self.now
    }
}
