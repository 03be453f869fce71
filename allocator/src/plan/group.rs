//! One domain and its Pods, as one plan sees them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use std::time::Duration;

use super::notices::Obstacle;
use super::place::DeadEnd;
use super::timers::Timers;
use super::{Forecast, Write, preempt};
use crate::cluster::{Cluster, Host, HostId};
use crate::model::{Claim, Domain, Enrolment, Key, Pod};

const SHUN_FOR: Duration = Duration::from_secs(10 * 60);

/// What is kept of a domain from one plan to the next.
#[derive(Debug, Default)]
pub(super) struct Memory {
    pub timers: Timers,
    /// Whether any change in the cluster may help it, so that every plan must look.
    pub is_waiting: bool,
    /// Where each Pod last was, by identity, so that its replacement goes back there.
    pub seats: BTreeMap<String, String>,
    /// The nodes that should bear its taint, and its uid.
    pub reserved: BTreeMap<String, String>,
    /// The clique that is being drained for it.
    pub draining: Option<String>,
    /// Nodes that have let it down, and until when to pass them over.
    pub shunned: BTreeMap<String, (Shunned, Timestamp)>,
    /// The cliques and uids of the domains whose channels should have come free long ago.
    pub stuck_channels: BTreeSet<(String, String)>,
    pub eviction: Option<preempt::Eviction>,
    pub dead_end: Option<DeadEnd>,
    /// Whether it keeps room on a shared node for Pods to come, which every plan must then count.
    pub keeps_room: bool,
    pub queued_since: Option<Timestamp>,
    pub forming_since: Option<Timestamp>,
    /// The purpose of a write that the API server refuses, and why.
    pub refusal: Option<(&'static str, Obstacle)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shunned {
    /// The scheduler would not bind a Pod there.
    Refused,
    /// It should have come free long ago. It will do if it does.
    Stuck,
}

impl Memory {
    pub fn shun(&mut self, host: &Host, why: Shunned, now: Timestamp) {
        self.shunned.insert(host.name.clone(), (why, now + SHUN_FOR));
        // Else the first would be tried again before the last, in a rack of more than ten nodes.
        let refused = self.shunned.values_mut().filter(|it| why == Shunned::Refused && it.0 == why);
        refused.for_each(|(_, until)| *until = now + SHUN_FOR);
        self.timers.has_passed(now + SHUN_FOR);
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.timers.wake_at
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.is_waiting || self.keeps_room || self.is_woken(now)
    }

    fn is_woken(&self, now: Timestamp) -> bool {
        self.wake_at().is_some_and(|time| time <= now)
    }

    pub fn note_refusal(&mut self, write: &Write, refusal: Option<&str>) {
        if let Some(obstacle) = refusal.map(|why| Obstacle::refused(write, why)) {
            self.refusal = Some((write.purpose, obstacle));
            self.is_waiting = true;
        } else {
            self.refusal.take_if(|(purpose, _)| *purpose == write.purpose);
        }
    }
}

/// Who chose a Pod's node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Chooser {
    Allocator,
    /// Its creator, by `nodeName` or as a DaemonSet.
    Creator,
    Scheduler,
}

/// A Pod whose node is decided, and which therefore ties its domain to that node.
#[derive(Clone, Copy)]
pub(super) struct Anchor<'a> {
    pub pod: &'a Pod,
    pub node: &'a str,
    pub chooser: Chooser,
    pub is_direct: bool,
}

/// A Pod that the webhook put in the domain.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub pod: &'a Pod,
    pub enrolment: &'a Enrolment,
    /// Its direct claim, if that exists and is fit for use.
    pub claim: Option<&'a Claim>,
}

pub(super) struct Group<'a> {
    pub key: Key,
    /// `None` until it exists.
    pub domain: Option<&'a Domain>,
    pub memory: Memory,
    /// Where its search ended in the last plan, if nothing of its own has changed since.
    pub dead_end: Option<DeadEnd>,
    pub anchors: Vec<Anchor<'a>>,
    /// The Pods that wait for us to choose their node.
    pub waiting: Vec<Member<'a>>,
    /// All Pods whose node is ours to choose and that are not terminating, whether waiting, held back or placed.
    pub counted: Vec<Member<'a>>,
    /// Its clique, if it has one or had one chosen.
    pub home: Option<&'a str>,
    /// Whether a live Pod has its node in that clique, after which the group can no longer move.
    pub is_placed: bool,
    /// The nodes whose Pod has just gone, and which only its replacement may have.
    pub saved: BTreeSet<String>,
    /// The nodes that it goes on holding.
    pub kept: BTreeSet<HostId>,
    /// The nodes on which it has room that no Pod takes up yet.
    pub expected: BTreeSet<HostId>,
    /// Whether some of that room may stay so for long.
    pub keeps_room: bool,
    /// The nodes to keep other Pods off.
    pub guarded: BTreeSet<HostId>,
    /// Those of them for which a Pod exists and is being released.
    pub releasing: BTreeSet<HostId>,
    /// Why it waits, for its status.
    pub obstacle: Option<Obstacle>,
    /// Why no container may start, if they wait for their peers.
    pub barrier: Option<Obstacle>,
    /// The uids of the Pods that this plan tells why they wait.
    pub told: BTreeSet<String>,
    pub writes: Vec<Write>,
    pub forecast: Forecast,
}

impl<'a> Group<'a> {
    pub fn new(key: Key, mut memory: Memory, has_changed: bool, now: Timestamp) -> Self {
        let dead_end = memory.dead_end.take().filter(|_| !has_changed && !memory.is_woken(now));
        memory.timers.begin_plan(now);
        memory.is_waiting = false;
        memory.shunned.retain(|_, (_, until)| !memory.timers.has_passed(*until));
        Self {
            key,
            domain: None,
            memory,
            dead_end,
            anchors: Vec::new(),
            waiting: Vec::new(),
            counted: Vec::new(),
            home: None,
            is_placed: false,
            saved: BTreeSet::new(),
            kept: BTreeSet::new(),
            expected: BTreeSet::new(),
            keeps_room: false,
            guarded: BTreeSet::new(),
            releasing: BTreeSet::new(),
            obstacle: None,
            barrier: None,
            told: BTreeSet::new(),
            writes: Vec::new(),
            forecast: Forecast::default(),
        }
    }

    pub fn uid(&self) -> &'a str {
        self.domain.map_or("", |domain| &domain.meta.uid)
    }

    /// Whether it has a node that other domains may have too.
    pub fn is_sharing(&self, cluster: &Cluster) -> bool {
        self.kept.iter().any(|host| cluster.hosts[*host].is_shared())
    }

    /// The lowest among its waiting Pods, so that none gets ahead on a sibling's priority.
    pub fn priority(&self) -> i32 {
        self.waiting.iter().map(|member| member.pod.priority).min().unwrap_or(i32::MIN)
    }

    pub fn waiting_since(&self) -> Option<Timestamp> {
        self.waiting.iter().map(|member| member.pod.created).min()
    }

    /// Its place in the queue: priority, then running groups that lack a Pod, then age.
    pub fn turn(&self) -> impl Ord + use<> {
        // Creation times are whole seconds, and versions rise with time.
        let arrival = self.waiting.iter().map(|member| member.pod.meta.version).min();
        (Reverse(self.priority()), !self.is_placed, self.waiting_since(), arrival)
    }
}
