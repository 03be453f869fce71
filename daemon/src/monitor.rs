//! What to make of one running IMEX: its health, when to ask again, and when to signal it. No I/O.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use cliquet_service::backoff::Backoff;

use crate::control::Finding;
use crate::protocol::Health;

/// IMEX drops a SIGUSR1 within 5 s of the last. The rest is a margin for the time that it takes to notice one.
const SIGNAL_WINDOW: Duration = Duration::from_millis(5500);
/// A peer that was not listening yet would be tried again only after IMEX's own, much longer, pause.
const REMINDERS: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
/// A Pod may be waiting for the answer.
const CHECKS_WHILE_STARTING: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
const CHECKS_WHILE_CONNECTING: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
pub(crate) const STEADY_CHECK: Duration = Duration::from_secs(15);
const START_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) struct Monitor {
    pub health: Health,
    started: Instant,
    /// Before that, IMEX may have no handler yet and die of a signal.
    has_answered: bool,
    pub has_been_ready: bool,
    checks: Backoff,
    reminders: Backoff,
    signal_wanted: Option<Instant>,
    /// Whether that signal is for a changed peer, and not only a reminder.
    has_news: bool,
    /// The slots whose address IMEX has yet to be told. A connection to one is to its former holder.
    moved: BTreeSet<u32>,
    last_signal: Option<Instant>,
}

impl Monitor {
    pub fn new(now: Instant) -> Self {
        Self {
            health: Health::Starting("IMEX is starting".to_owned()),
            started: now,
            has_answered: false,
            has_been_ready: false,
            checks: CHECKS_WHILE_STARTING,
            reminders: REMINDERS,
            signal_wanted: None,
            has_news: false,
            moved: BTreeSet::new(),
            last_signal: None,
        }
    }

    /// These peers have joined or moved, or the certificates are new. IMEX learns of either only by a signal.
    pub fn peers_changed(&mut self, moved: BTreeSet<u32>, now: Instant) {
        self.moved.extend(moved);
        if let Health::Ready(connected) = &mut self.health {
            *connected = &*connected - &self.moved;
        }
        (self.signal_wanted, self.reminders) = (Some(now), REMINDERS);
        self.has_news = true;
    }

    pub fn signal_due(&self) -> Option<Instant> {
        let wanted = self.signal_wanted.filter(|_| self.has_answered)?;
        Some(self.last_signal.map_or(wanted, |last| wanted.max(last + SIGNAL_WINDOW)))
    }

    /// Returns the pause before the next check.
    pub fn signalled(&mut self, now: Instant) -> Duration {
        (self.signal_wanted, self.last_signal, self.has_news) = (None, Some(now), false);
        self.moved.clear();
        self.checks = CHECKS_WHILE_CONNECTING;
        self.checks.delay()
    }

    /// Returns the pause before the next check. `peers` are the slots that IMEX should reach.
    pub fn found(&mut self, finding: Finding, peers: &BTreeSet<u32>, now: Instant) -> Duration {
        self.has_answered |= !matches!(finding, Finding::Silent(_));
        let is_starting = !self.has_been_ready && now < self.started + START_DEADLINE;
        let why = match finding {
            Finding::Ready(connected) => return self.found_ready(connected, peers, now),
            Finding::NotReady(state) => format!("IMEX says {state:?}"),
            Finding::Silent(why) => why,
        };
        self.health = if is_starting { Health::Starting(why) } else { Health::Failed(why) };
        if is_starting { self.checks.delay() } else { Duration::from_secs(1) }
    }

    fn found_ready(
        &mut self,
        connected: Option<BTreeSet<u32>>,
        peers: &BTreeSet<u32>,
        now: Instant,
    ) -> Duration {
        if !std::mem::replace(&mut self.has_been_ready, true) {
            self.checks = CHECKS_WHILE_CONNECTING;
        }
        let connected = connected.map(|slots| &slots - &self.moved);
        let is_whole = peers.is_subset(connected.as_ref().unwrap_or(&BTreeSet::new()));
        if is_whole {
            self.reminders = REMINDERS;
            self.signal_wanted.take_if(|_| !self.has_news);
        } else if connected.is_some() {
            self.signal_wanted.get_or_insert_with(|| now + self.reminders.delay());
        }
        self.health = Health::Ready(connected.unwrap_or_default());
        if is_whole { STEADY_CHECK } else { self.checks.delay() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn no_signal_comes_before_imex_has_answered_nor_inside_its_window() {
        let (start, peers) = (Instant::now(), BTreeSet::new());
        let mut monitor = Monitor::new(start);
        monitor.peers_changed(BTreeSet::new(), start);
        monitor.found(Finding::Silent(String::new()), &peers, start);
        assert_eq!(monitor.signal_due(), None);
        monitor.found(Finding::NotReady("WAITING_FOR_RECOVERY".into()), &peers, start);
        assert_eq!(monitor.signal_due(), Some(start));
        monitor.signalled(start);
        monitor.peers_changed(BTreeSet::new(), start + SECOND);
        monitor.found(Finding::Ready(Some(BTreeSet::new())), &peers, start + SECOND);
        assert!(monitor.signal_due() > Some(start + 5 * SECOND));
    }

    #[test]
    fn a_missing_peer_brings_ever_rarer_signals_until_it_is_reached() {
        let (start, peers) = (Instant::now(), BTreeSet::from([1]));
        let (mut monitor, mut now, mut signals) = (Monitor::new(start), start, 0);
        while now < start + 600 * SECOND {
            monitor.found(Finding::Ready(Some(BTreeSet::from([2]))), &peers, now);
            now = monitor.signal_due().unwrap();
            monitor.signalled(now);
            signals += 1;
        }
        assert!((10..20).contains(&signals), "{signals}");
        monitor.found(Finding::Ready(Some(BTreeSet::new())), &peers, now);
        monitor.found(Finding::Ready(Some(peers.clone())), &peers, now);
        assert_eq!(monitor.signal_due(), None);
    }

    #[test]
    fn an_imex_that_never_becomes_ready_counts_as_failed() {
        let start = Instant::now();
        let mut monitor = Monitor::new(start);
        monitor.found(Finding::NotReady("INIT_GPU".into()), &BTreeSet::new(), start + START_DEADLINE);
        assert_eq!(monitor.health, Health::Failed("IMEX says \"INIT_GPU\"".into()));
    }
}
