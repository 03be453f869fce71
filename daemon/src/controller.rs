//! When to start, signal, check and stop IMEX. It has no clock, and does all I/O through a [`Machine`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use cliquet_service::backoff::Backoff;
use jiff::Timestamp;

use crate::control::{Connections, Finding};
use crate::files;
use crate::monitor::{Monitor, STEADY_CHECK};
use crate::protocol::{Credentials, Desired, Health, Report, Request, Seat};

const RESTARTS: Backoff = Backoff::steady(Duration::from_millis(250), Duration::from_secs(8));
/// A run this long makes the next restart a quick one again.
const STABLE_RUN: Duration = Duration::from_secs(60);
/// How often to look whether an wait_reason has gone. A Pod may be waiting for that.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const STOP_DEADLINE: Duration = Duration::from_secs(10);

/// What IMEX is sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    /// It reads its peers' addresses and its certificates again.
    Reconnect,
    /// It ends, and with it the node's jobs.
    Terminate,
    /// The same, by force.
    Kill,
}

/// What may change under a running IMEX.
#[derive(Clone, Debug, PartialEq)]
pub struct Contacts {
    /// Every member's address, by slot.
    pub members: BTreeMap<u32, IpAddr>,
    /// Present if it uses mutual TLS.
    pub credentials: Option<Credentials>,
}

impl Contacts {
    fn peers_of(&self, seat: &Seat) -> BTreeSet<u32> {
        self.members.keys().copied().filter(|slot| *slot != seat.slot).collect()
    }
}

/// The node. No call may wait for IMEX.
pub trait Machine {
    /// Why IMEX could not run. It is asked only while ours does not.
    fn wait_reason(&mut self) -> Option<String>;
    /// Puts the contacts where IMEX reads them, and shuts everyone else out.
    fn write(&mut self, seat: &Seat, contacts: &Contacts) -> Result<()>;
    /// Starts IMEX, and says when that was. Its end comes back through [`ImexController::exited`].
    fn start(&mut self, seat: &Seat, uses_tls: bool) -> Result<Timestamp>;
    /// Signals it.
    fn signal(&mut self, signal: Signal);
    /// Begins a check, in place of any that is under way. The result comes back through [`ImexController::found`].
    fn examine(&mut self);
    /// The same for the peers of this slot, beside that check, and through [`ImexController::listed`].
    fn list_peers(&mut self, slot: u32);
    /// Removes all that was written.
    fn clean_up(&mut self);
}

struct Run {
    contacts: Contacts,
    monitor: Monitor,
    started: Instant,
    /// `None` while a check is under way.
    check_at: Option<Instant>,
    /// Whether a check has just ended, which a list of the peers follows.
    is_checked: bool,
}

enum Phase {
    /// IMEX does not run. With no time, the next step is due at once.
    Resting(Health, Option<Instant>),
    Running(Box<Run>),
    /// With the time to kill it, until that has been done.
    Stopping(Option<Instant>),
}

/// Keeps IMEX as the latest request asks. Call [`ImexController::act`] after every other call.
pub struct ImexController {
    address: IpAddr,
    public_key: String,
    request: Request,
    is_closing: bool,
    /// The seat that the phase is about.
    seat: Option<Seat>,
    phase: Phase,
    since: Option<Timestamp>,
    restarts: Backoff,
}

impl ImexController {
    /// A controller that has been asked nothing.
    pub fn new(address: IpAddr, public_key: String) -> Self {
        let (request, is_closing, seat, since) = Default::default();
        Self { address, public_key, request, is_closing, seat, phase: starting(), since, restarts: RESTARTS }
    }

    /// Takes in a request.
    pub fn asked(&mut self, request: Request) {
        self.request = request;
        // A change among the peers is no reason to cut a failed IMEX's pause short.
        if let Phase::Resting(Health::Idle(_) | Health::Starting(_), until) = &mut self.phase {
            *until = None;
        }
    }

    /// From now on IMEX is to be stopped, whatever is asked.
    pub fn close(&mut self) {
        self.is_closing = true;
    }

    /// Whether it has been closed, and nothing runs.
    pub fn has_ended(&self) -> bool {
        self.is_closing && self.seat.is_none()
    }

    /// Takes in the end of IMEX, with the time on both clocks.
    pub fn exited(&mut self, reason: String, now: Instant, time: Timestamp) {
        self.phase = match &self.phase {
            Phase::Running(run) => {
                if now - run.started > STABLE_RUN {
                    self.restarts.reset();
                }
                Phase::Resting(Health::Failed(reason), Some(now + self.restarts.delay()))
            }
            _ => starting(),
        };
        self.since = Some(time);
    }

    /// Takes in the result of a check.
    pub fn found(&mut self, finding: Finding, now: Instant) {
        if let Phase::Running(run) = &mut self.phase
            && run.check_at.is_none()
        {
            (run.check_at, run.is_checked) = (Some(now + run.monitor.found(finding, now)), true);
        }
    }

    /// Takes in the list of the peers.
    pub fn listed(&mut self, connections: Connections, now: Instant) {
        if let Phase::Running(run) = &mut self.phase
            && let Some(pause) = run.monitor.listed(connections)
        {
            run.check_at = run.check_at.map(|due| due.min(now + pause));
        }
    }

    /// What to tell the plugin.
    pub fn report(&self) -> Report {
        let (health, doubt) = match &self.phase {
            Phase::Resting(health, _) => (health.clone(), None),
            Phase::Running(run) => run.monitor.health(),
            Phase::Stopping(_) => (Health::Starting("an earlier IMEX is stopping".to_owned()), None),
        };
        let (seat, public_key) = (self.seat.clone(), self.public_key.clone());
        Report {
            request: self.request.id,
            address: self.address,
            seat,
            health,
            doubt,
            since: self.since,
            public_key,
        }
    }

    /// Does what is due, and returns when to call it again if nothing else happens.
    pub fn act(&mut self, machine: &mut impl Machine, now: Instant) -> Option<Instant> {
        let wanted = self.wanted();
        if wanted.as_ref().map(|(seat, _)| seat) != self.seat.as_ref() {
            if !matches!(self.phase, Phase::Resting(..)) {
                return self.stop(machine, now);
            }
            machine.clean_up();
            self.seat = wanted.as_ref().map(|(seat, _)| seat.clone());
            (self.phase, self.since, self.restarts) = (starting(), None, RESTARTS);
        }
        if matches!(self.phase, Phase::Resting(_, until) if until.is_none_or(|until| now >= until)) {
            self.phase = match &wanted {
                Some((seat, contacts)) => self.start(machine, seat, contacts, now),
                None => self.rest(machine, now),
            };
        }
        match (&mut self.phase, wanted) {
            (Phase::Resting(_, until), _) => *until,
            (Phase::Running(run), Some((seat, mut contacts))) => {
                // A lost ledger comes back without certificates, and IMEX cannot turn TLS on or off.
                let is_usable = contacts.credentials.as_ref().is_some_and(|it| it.are_for(&self.public_key));
                if !is_usable || run.contacts.credentials.is_none() {
                    contacts.credentials.clone_from(&run.contacts.credentials);
                }
                run.tend(machine, &seat, contacts, now)
            }
            _ => self.stop(machine, now),
        }
    }

    fn wanted(&self) -> Option<(Seat, Contacts)> {
        let Desired::Run { seat, peers, credentials } = &self.request.desired else { return None };
        // A peer's old address may have become ours, and IMEX finds its own slot by address.
        let others = peers.clone().into_iter().filter(|(_, address)| *address != self.address);
        let members = others.chain([(seat.slot, self.address)]).collect();
        (!self.is_closing).then(|| (seat.clone(), Contacts { members, credentials: credentials.clone() }))
    }

    fn rest(&self, machine: &mut impl Machine, now: Instant) -> Phase {
        let (health, pause) = match &self.request.desired {
            Desired::NoFabric(reason) => (Health::Idle(format!("no fabric: {reason}")), STEADY_CHECK),
            _ => match machine.wait_reason() {
                Some(wait_reason) => (Health::Failed(wait_reason), LOOK_AGAIN),
                None => (Health::Idle("the node serves no domain".to_owned()), STEADY_CHECK),
            },
        };
        Phase::Resting(health, Some(now + pause))
    }

    fn start(&mut self, machine: &mut impl Machine, seat: &Seat, contacts: &Contacts, now: Instant) -> Phase {
        let failed = |reason| Phase::Resting(Health::Failed(reason), Some(now + LOOK_AGAIN));
        if contacts.credentials.as_ref().is_some_and(|it| !it.are_for(&self.public_key)) {
            let health = Health::Starting("the allocator has not signed the daemon's certificate".to_owned());
            return Phase::Resting(health, Some(now + STEADY_CHECK));
        }
        // Looking takes time, which a first try is spared.
        if let Phase::Resting(Health::Failed(_), _) = self.phase
            && let Some(wait_reason) = machine.wait_reason()
        {
            return failed(wait_reason);
        }
        let written = files::check(seat).and_then(|()| machine.write(seat, contacts));
        match written.and_then(|()| machine.start(seat, contacts.credentials.is_some())) {
            Ok(time) => self.since = Some(time),
            Err(error) => return failed(format!("{error:#}")),
        }
        let (contacts, monitor) = (contacts.clone(), Monitor::new(contacts.peers_of(seat), now));
        Phase::Running(Box::new(Run {
            contacts,
            monitor,
            started: now,
            check_at: Some(now),
            is_checked: false,
        }))
    }

    /// The kernel driver takes one IMEX at a time, so nothing else is done until this one has gone.
    fn stop(&mut self, machine: &mut impl Machine, now: Instant) -> Option<Instant> {
        let kill_at = match self.phase {
            Phase::Stopping(Some(time)) if now >= time => {
                machine.signal(Signal::Kill);
                None
            }
            Phase::Stopping(kill_at) => kill_at,
            _ => {
                machine.signal(Signal::Terminate);
                Some(now + STOP_DEADLINE)
            }
        };
        self.phase = Phase::Stopping(kill_at);
        kill_at
    }
}

fn starting() -> Phase {
    Phase::Resting(Health::Starting("the daemon is starting".to_owned()), None)
}

impl Credentials {
    fn are_for(&self, public_key: &str) -> bool {
        self.public_key == public_key && !self.certificate.is_empty()
    }
}

impl Run {
    fn note_changes(&mut self, wanted: &Contacts, now: Instant) {
        let before = &self.contacts.members;
        for (slot, address) in before.iter().filter(|(slot, _)| !wanted.members.contains_key(slot)) {
            self.monitor.peer_left(*slot, *address, now);
        }
        let mut moved = BTreeSet::new();
        for (slot, address) in wanted.members.iter().filter(|(slot, it)| before.get(slot) != Some(it)) {
            if self.monitor.peer_came(*slot, *address) {
                self.check_at = self.check_at.map(|_| now);
            } else {
                moved.insert(*slot);
            }
        }
        if !moved.is_empty() || wanted.credentials != self.contacts.credentials {
            self.monitor.peers_changed(moved, now);
        }
    }

    /// A sick IMEX is reported but never stopped, because its jobs may live on.
    fn tend(
        &mut self,
        machine: &mut impl Machine,
        seat: &Seat,
        wanted: Contacts,
        now: Instant,
    ) -> Option<Instant> {
        if wanted != self.contacts && machine.write(seat, &wanted).is_ok() {
            self.note_changes(&wanted, now);
            self.monitor.expect(wanted.peers_of(seat));
            self.contacts = wanted.clone();
        }
        let is_checked = std::mem::take(&mut self.is_checked);
        if self.monitor.signal_due().is_some_and(|due| now >= due) {
            machine.signal(Signal::Reconnect);
            self.check_at = Some(now + self.monitor.signalled(now));
        } else if is_checked && self.monitor.begin_listing(now) {
            machine.list_peers(seat.slot);
        }
        if self.check_at.take_if(|due| now >= *due).is_some() {
            machine.examine();
        }
        let write_again = (wanted != self.contacts).then_some(now + LOOK_AGAIN);
        [self.check_at, self.monitor.signal_due(), self.monitor.watch_listing(now), write_again]
            .into_iter()
            .flatten()
            .min()
    }
}
