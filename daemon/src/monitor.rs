//! What to make of one running IMEX: its health, when to ask again, and when to signal it. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use cliquet_service::backoff::Backoff;

use crate::control::{Connections, Finding};
use crate::protocol::Health;

/// IMEX drops a SIGUSR1 within 5 s of the last. The rest is a margin for the time that it takes to notice one.
const SIGNAL_WINDOW: Duration = Duration::from_millis(5500);
/// A Pod may be waiting for the answer.
const CHECKS_WHILE_STARTING: Backoff = Backoff::steady(Duration::from_millis(10), Duration::from_millis(250));
const CHECKS_WHILE_CONNECTING: Backoff = Backoff::steady(Duration::from_millis(50), Duration::from_secs(1));
pub(crate) const STEADY_CHECK: Duration = Duration::from_secs(15);
const START_DEADLINE: Duration = Duration::from_secs(60);
/// A list is slow when peers are down, so after this long the last one no longer vouches for them.
const SLOW_LIST: Duration = Duration::from_secs(10);

enum State {
    Starting(String),
    Ready(Connections),
    Failed(String),
    Unknown(String),
}

pub(crate) struct Monitor {
    state: State,
    started: Instant,
    /// Before that, IMEX may have no handler yet and die of a signal.
    has_answered: bool,
    has_been_ready: bool,
    checks: Backoff,
    /// The slots that IMEX should be connected with.
    peers: BTreeSet<u32>,
    /// When the list that is under way was asked for.
    listing_since: Option<Instant>,
    signal_wanted: Option<Instant>,
    /// The slots whose address IMEX has yet to be told. A connection to one is to its former holder.
    moved: BTreeSet<u32>,
    /// Former peers, which IMEX goes on trying at these addresses until its next signal.
    still_tried: BTreeMap<u32, IpAddr>,
    last_signal: Option<Instant>,
}

impl Monitor {
    pub fn new(peers: BTreeSet<u32>, now: Instant) -> Self {
        Self {
            state: State::Starting("IMEX is starting".to_owned()),
            started: now,
            has_answered: false,
            has_been_ready: false,
            checks: CHECKS_WHILE_STARTING,
            peers,
            listing_since: None,
            signal_wanted: None,
            moved: BTreeSet::new(),
            still_tried: BTreeMap::new(),
            last_signal: None,
        }
    }

    /// The health to report, and the doubt that goes with it.
    pub fn health(&self) -> (Health, Option<String>) {
        match &self.state {
            State::Starting(why) => (Health::Starting(why.clone()), None),
            State::Failed(why) => (Health::Failed(why.clone()), None),
            State::Unknown(why) => (Health::Starting(why.clone()), Some(why.clone())),
            State::Ready(Ok(connected)) => (Health::Ready(connected.clone()), None),
            State::Ready(Err(why)) => {
                (Health::Ready(BTreeSet::new()), (!self.peers.is_empty()).then(|| why.clone()))
            }
        }
    }

    pub fn expect(&mut self, peers: BTreeSet<u32>) {
        self.peers = peers;
    }

    /// Only a connection that no signal has put in doubt proves that IMEX knows the address.
    pub fn peer_left(&mut self, slot: u32, address: IpAddr, now: Instant) {
        let is_quiet = self.last_signal.is_none_or(|last| now >= last + SIGNAL_WINDOW);
        let was_connected = matches!(&self.state, State::Ready(Ok(connected)) if connected.contains(&slot));
        if was_connected && is_quiet && self.signal_wanted.is_none() {
            self.still_tried.insert(slot, address);
        }
    }

    /// Returns whether IMEX still tries that address, and so needs no signal.
    pub fn peer_came(&mut self, slot: u32, address: IpAddr) -> bool {
        let is_known = self.still_tried.remove(&slot) == Some(address);
        if is_known && let State::Ready(Ok(connected)) = &mut self.state {
            connected.remove(&slot);
            self.checks = CHECKS_WHILE_CONNECTING;
        }
        is_known
    }

    /// These peers have joined or moved, or the certificates are new. IMEX learns of either only by a signal.
    ///
    /// Nothing else is a reason for one: it restarts every outgoing connection, and IMEX retries a lost peer by itself.
    pub fn peers_changed(&mut self, moved: BTreeSet<u32>, now: Instant) {
        self.moved.extend(moved);
        if let State::Ready(Ok(connected)) = &mut self.state {
            *connected = &*connected - &self.moved;
        }
        self.signal_wanted = Some(now);
    }

    pub fn signal_due(&self) -> Option<Instant> {
        let wanted = self.signal_wanted.filter(|_| self.has_answered)?;
        Some(self.last_signal.map_or(wanted, |last| wanted.max(last + SIGNAL_WINDOW)))
    }

    /// Returns the pause before the next check. A list that is under way no longer counts.
    pub fn signalled(&mut self, now: Instant) -> Duration {
        (self.signal_wanted, self.last_signal, self.listing_since) = (None, Some(now), None);
        self.moved.clear();
        self.still_tried.clear();
        self.checks = CHECKS_WHILE_CONNECTING;
        self.checks.delay()
    }

    /// Takes in IMEX's own state, and returns the pause before the next check.
    pub fn found(&mut self, finding: Finding, now: Instant) -> Duration {
        self.has_answered |= matches!(finding, Finding::Ready | Finding::NotReady(_));
        let is_starting = !self.has_been_ready && now < self.started + START_DEADLINE;
        self.state = match finding {
            Finding::Ready => return self.found_ready(),
            Finding::NotReady(state) if is_starting => State::Starting(format!("IMEX says {state:?}")),
            Finding::NotReady(state) => State::Failed(format!("IMEX says {state:?}")),
            Finding::Silent(why) | Finding::Unknown(why) if is_starting => State::Starting(why),
            Finding::Silent(why) if !self.has_been_ready => State::Failed(why),
            // Its process lives, and its jobs may be well.
            Finding::Silent(why) | Finding::Unknown(why) => State::Unknown(why),
        };
        self.listing_since = None;
        if is_starting { self.checks.delay() } else { Duration::from_secs(1) }
    }

    fn found_ready(&mut self) -> Duration {
        // The first news of Ready starts a Pod, and must not wait for the peers to answer.
        if !matches!(self.state, State::Ready(_)) {
            self.state = State::Ready(Err("nvidia-imex-ctl has not listed them yet".to_owned()));
            self.checks = CHECKS_WHILE_CONNECTING;
        }
        self.has_been_ready = true;
        STEADY_CHECK
    }

    /// Whether to ask for the list of peers, after a check of the state.
    pub fn begin_listing(&mut self, now: Instant) -> bool {
        let is_due =
            matches!(self.state, State::Ready(_)) && !self.peers.is_empty() && self.listing_since.is_none();
        self.listing_since = self.listing_since.or(is_due.then_some(now));
        is_due
    }

    /// Takes in that list, and returns the pause before an early check if one is needed.
    pub fn listed(&mut self, connections: Connections) -> Option<Duration> {
        self.listing_since.take()?;
        self.state = State::Ready(connections.map(|slots| &slots - &self.moved));
        (!self.is_whole()).then(|| self.checks.delay())
    }

    fn is_whole(&self) -> bool {
        matches!(&self.state, State::Ready(Ok(connected)) if self.peers.is_subset(connected))
    }

    /// Withdraws good news that a slow list has put in doubt. Until then it returns when that would be.
    pub fn watch_listing(&mut self, now: Instant) -> Option<Instant> {
        let due = self.listing_since.filter(|_| self.is_whole())? + SLOW_LIST;
        if now < due {
            return Some(due);
        }
        self.state = State::Ready(Err(format!("nvidia-imex-ctl has not listed them within {SLOW_LIST:?}")));
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn connected_to_its_peer(now: Instant) -> Monitor {
        let mut monitor = Monitor::new([1].into(), now);
        check(&mut monitor, Ok([1].into()), now);
        assert_eq!(monitor.health(), (Health::Ready([1].into()), None));
        monitor
    }

    fn check(monitor: &mut Monitor, connections: Connections, now: Instant) {
        monitor.found(Finding::Ready, now);
        assert!(monitor.begin_listing(now));
        monitor.listed(connections);
    }

    #[test]
    fn no_signal_comes_before_imex_has_answered_nor_inside_its_window() {
        let start = Instant::now();
        let mut monitor = Monitor::new(BTreeSet::new(), start);
        monitor.peers_changed(BTreeSet::new(), start);
        monitor.found(Finding::Silent(String::new()), start);
        assert_eq!(monitor.signal_due(), None);
        monitor.found(Finding::NotReady("WAITING_FOR_RECOVERY".into()), start);
        assert_eq!(monitor.signal_due(), Some(start));
        monitor.signalled(start);
        monitor.peers_changed(BTreeSet::new(), start + SECOND);
        monitor.found(Finding::Ready, start + SECOND);
        assert!(monitor.signal_due() > Some(start + 5 * SECOND));
    }

    #[test]
    fn a_peer_that_is_down_brings_no_signal() {
        let start = Instant::now();
        let mut monitor = connected_to_its_peer(start);
        for second in 0..200 {
            check(&mut monitor, Ok(BTreeSet::new()), start + second * SECOND);
            assert_eq!(monitor.signal_due(), None);
        }
    }

    #[test]
    fn a_peer_that_returns_needs_a_signal_only_if_imex_may_not_know_its_address() {
        let (start, [old, new]) = (Instant::now(), [1, 2].map(|host| IpAddr::from([10, 0, 0, host])));
        let is_known = |address, before: fn(&mut Monitor, Instant), after: fn(&mut Monitor, Instant)| {
            let mut monitor = connected_to_its_peer(start);
            before(&mut monitor, start);
            monitor.peer_left(1, old, start + SECOND);
            after(&mut monitor, start + SECOND);
            monitor.peer_came(1, address)
        };
        let (nothing, signal) = (|_: &mut Monitor, _| (), |it: &mut Monitor, now| _ = it.signalled(now));
        assert!(is_known(old, nothing, nothing));
        assert!(!is_known(new, nothing, nothing));
        assert!(!is_known(old, signal, nothing) && !is_known(old, nothing, signal));
        assert!(!is_known(old, |it, now| check(it, Ok(BTreeSet::new()), now), nothing));
    }

    #[test]
    fn a_tool_that_fails_or_is_slow_gives_doubt_and_no_verdict() {
        let start = Instant::now();
        for finding in [Finding::Unknown, Finding::Silent] {
            let mut monitor = connected_to_its_peer(start);
            monitor.found(finding("why".into()), start);
            assert_eq!(monitor.health(), (Health::Starting("why".into()), Some("why".into())));
        }
        let mut monitor = connected_to_its_peer(start);
        assert!(monitor.begin_listing(start) && !monitor.begin_listing(start));
        assert_eq!(
            (monitor.watch_listing(start + 6 * SECOND), monitor.health().1),
            (Some(start + SLOW_LIST), None)
        );
        monitor.watch_listing(start + SLOW_LIST);
        assert!(matches!(monitor.health(), (Health::Ready(slots), Some(_)) if slots.is_empty()));
        // The answer still counts, and the next slow list does not take it back.
        monitor.listed(Ok(BTreeSet::new()));
        monitor.begin_listing(start);
        monitor.watch_listing(start + SLOW_LIST);
        assert_eq!(monitor.health(), (Health::Ready(BTreeSet::new()), None));
    }

    #[test]
    fn a_list_from_before_a_peer_moved_does_not_vouch_for_it() {
        let start = Instant::now();
        let mut monitor = connected_to_its_peer(start);
        monitor.begin_listing(start);
        monitor.peers_changed([1].into(), start);
        monitor.signalled(start);
        monitor.listed(Ok([1].into()));
        assert_eq!(monitor.health().0, Health::Ready(BTreeSet::new()));
    }

    #[test]
    fn an_imex_that_never_becomes_ready_counts_as_failed() {
        let start = Instant::now();
        let mut monitor = Monitor::new(BTreeSet::new(), start);
        monitor.found(Finding::NotReady("INIT_GPU".into()), start + START_DEADLINE);
        assert_eq!(monitor.health().0, Health::Failed("IMEX says \"INIT_GPU\"".into()));
    }
}
