//! What the stage remembers. It is only timers and hints, so a new leader can start without it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use cliquet_api::resources::MoveCause;
use jiff::Timestamp;

use super::saving::Allowance;
use super::{Estimate, Hindrance, Wait};
use crate::capacity::Capacity;
use crate::model::{Bulk, CliqueId, Domain, DomainUid, Key};
use crate::placement::{AvoidedNode, Trial};
use crate::snapshot::{ChangedCliques, NodeId, Snapshot};
use crate::timers::{PerDomain, Timers};

pub(super) const AVOID_FOR: Duration = Duration::from_secs(10 * 60);

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub domains: PerDomain<Notes, Timer>,
    /// See `Capacity::unsettled`.
    pub(super) unsettled: Rc<HashSet<DomainUid>>,
    /// The cliques in which the last plan promised or saved room.
    pub(super) promised: BTreeSet<CliqueId>,
    /// Whether it counted on evictions.
    pub(super) had_victims: bool,
    /// The moves of the last hour, by the uid of their record. One to repack counts once it is past `Reserving`.
    pub(super) recent_moves: BTreeMap<String, (MoveCause, Timestamp)>,
    /// The domains that keep spares, and where.
    pub(super) spare_keepers: BTreeMap<Key, CliqueId>,
}

impl Memory {
    /// The domains that may have lost a spare or can have one.
    pub fn watching<'m>(&'m self, changed: &'m ChangedCliques) -> impl Iterator<Item = &'m Key> {
        let has_changed =
            move |clique| matches!(changed, ChangedCliques::Only(some) if some.contains::<CliqueId>(clique));
        self.spare_keepers.iter().filter(move |(_, clique)| has_changed(*clique)).map(|(domain, _)| domain)
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Notes {
    pub(super) past: Past,
    /// Whether this leader has seen it from its start, and never with all its Pods bound.
    pub(super) was_never_whole: bool,
    pub(super) has_finished_pods: bool,
    /// How many Pods it had when it was last seen whole.
    pub(super) size_when_whole: usize,
    pub(super) last_search: Option<Box<LastSearch>>,
    /// Where each Pod last was, by identity, so that its replacement goes back there.
    pub(super) last_nodes: BTreeMap<String, String>,
    /// The clique that is being saved up for it.
    pub(super) backfill: Option<CliqueId>,
    /// No work that would end later than this may borrow nodes there.
    pub(super) lent_until: Option<Timestamp>,
    /// Nodes that have let it down, and until when to pass them over.
    pub(super) avoided: BTreeMap<String, (AvoidedNode, Timestamp)>,
    pub(super) overdue_channels: BTreeSet<(CliqueId, DomainUid)>,
    pub(super) pending_victims: Option<PendingVictims>,
    pub(super) no_fit: Option<Box<CachedNoFit>>,
    /// For its whole gang, if it is the first that waits.
    pub(super) gang_no_fit: Option<Box<CachedGangNoFit>>,
    pub(super) room: Room,
    /// Whether it keeps room on a shared node for Pods to come, which every plan must then count.
    pub(super) keeps_shared_room: bool,
}

/// What the last plan found for a segment that has no Pod on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Room {
    #[default]
    None,
    /// It comes free by itself.
    Coming,
    /// It was given that, or others leave for it.
    Own,
}

/// What tells a segment that is restarting from one that is new, or done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Past {
    #[default]
    New,
    /// It had Pods of this priority on the nodes that it still holds.
    Ran { priority: i32 },
    /// Its last Pod has succeeded.
    Finished,
}

/// As [`CachedNoFit`], for segments that start together.
#[derive(Debug, PartialEq)]
pub(super) struct CachedGangNoFit {
    pub wait: Wait,
    pub allowance: Allowance,
    pub saved: SavedCliques,
    /// What each clique offered: amounts, and counts of nodes and of Pods.
    pub offers: BTreeMap<CliqueId, (Bulk, Vec<usize>)>,
    pub confirm_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SavedCliques {
    /// For each segment, the clique and the nodes that are saved for it.
    pub places: Vec<(CliqueId, Vec<String>)>,
    pub start: Option<Estimate>,
}

/// For another clique, by a segment that has not moved there.
#[derive(Debug, PartialEq)]
pub(super) struct LastSearch {
    pub at: Timestamp,
    pub found: Result<CliqueId, Hindrance>,
    pub is_outdated: bool,
}

/// Evictions that were decided. They are seen through, since a group that is half evicted helps no one.
#[derive(Debug, PartialEq)]
pub(super) struct PendingVictims {
    /// The Pods and their uids.
    pub pods: Vec<(Key, String)>,
    /// Those of their gangs, be they without Pods.
    pub domains: Vec<DomainUid>,
    pub decided: Timestamp,
}

/// The result of a search that found no room, now or soon.
#[derive(Debug, PartialEq)]
pub(super) struct CachedNoFit {
    pub wait: Wait,
    pub roomiest: CliqueId,
    pub allowance: Allowance,
    pub backfill: Option<CliqueId>,
}

/// Pods are named by their uid.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Timer {
    /// The segment has pending Pods and no place.
    New,
    /// It has had this many Pods.
    PodCount(usize),
    /// Its gang has had this many Pods, of which the newest is from this time.
    NoNewPod(usize, Timestamp),
    /// The same, and none of them has been starting.
    Settled(usize, Timestamp),
    /// Its gang has had this many Pods.
    GangPodCount(usize),
    /// Its gang has had no Pod on a node.
    Restart,
    /// Its clique has had no room for a pending Pod.
    Short,
    /// Its old Pods have left, and no new one has a node.
    Arriving,
    /// No Pod has this identity.
    Vacant(String),
    /// A pinned Pod has not been tried by its scheduler.
    Untried(String),
    /// A Pod cannot start where it is.
    Stuck(String),
    AwaitingNode(String),
    AwaitingChannelOf(DomainUid),
}

impl Notes {
    /// Its segment's view of the capacity.
    pub(super) fn trial<'t, 'a>(
        &'t self,
        capacity: &'t Capacity<'a>,
        domain: &'a Domain,
        is_placed: bool,
    ) -> Trial<'t, 'a> {
        Trial {
            capacity,
            claimant: capacity.claimant(&domain.uid, is_placed),
            avoided: self.avoided_nodes(capacity.snapshot),
            overdue_channels: &self.overdue_channels,
            effort: Default::default(),
        }
    }

    pub(super) fn avoided_nodes(&self, snapshot: &Snapshot) -> Vec<(NodeId, AvoidedNode)> {
        self.avoided
            .iter()
            .filter_map(|(name, (why, _))| Some((snapshot.nodes.get(name)?.id, *why)))
            .collect()
    }

    pub(super) fn avoid(&mut self, node: &str, why: AvoidedNode, timers: &mut Timers<Timer>) {
        let until = timers.now() + AVOID_FOR;
        self.avoided.insert(node.to_owned(), (why, until));
        // Else the first would be tried again before the last, in a rack of more than ten nodes.
        let refused = self.avoided.values_mut().filter(|it| why == AvoidedNode::Refused && it.0 == why);
        refused.for_each(|it| it.1 = until);
        timers.plan_again_at(until);
    }
}
