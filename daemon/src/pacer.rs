//! Spaces out SIGUSR1, which IMEX drops when it comes within 5 s of the last.

use std::time::Duration;

use tokio::time::Instant;

/// IMEX's window, and a margin for the time that it takes to notice a signal.
const WINDOW: Duration = Duration::from_millis(5500);

#[derive(Default)]
pub(crate) struct Pacer {
    is_wanted: bool,
    last_sent: Option<Instant>,
}

impl Pacer {
    pub fn want(&mut self) {
        self.is_wanted = true;
    }

    /// When to send the next signal, if one is wanted.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        self.is_wanted.then(|| self.last_sent.map_or(now, |sent| now.max(sent + WINDOW)))
    }

    pub fn sent(&mut self, now: Instant) {
        *self = Self { is_wanted: false, last_sent: Some(now) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_inside_the_window_gets_a_signal_after_it() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        pacer.want();
        assert_eq!(pacer.due(start), Some(start));
        pacer.sent(start);
        assert_eq!(pacer.due(start), None);
        pacer.want();
        assert!(pacer.due(start + Duration::from_secs(1)) > Some(start + Duration::from_secs(5)));
    }
}
