//! What the stage decides.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use cliquet_api::resources::MoveSpec;

use super::{Estimate, Objection, PreemptionBar, QuotaShortage, StuckRollout, Trouble, Victim};
use crate::gang::{Gang, NodeAccess, PlacedPod, Segment, Shortfall};
use crate::model::{Claim, CliqueId, Domain, Pod, PodRequirements};
use crate::placement::{Assigned, NoFit, PodRequest};
use crate::snapshot::{NodeId, NodeInfo};
use crate::wait::WaitReason;

/// What becomes of a gang as a whole.
pub(crate) struct GangDecision<'a> {
    pub gang: &'a Gang<'a>,
    /// The positions of its segments' decisions.
    pub decisions: Range<usize>,
    pub verdict: Verdict,
}

/// On the segments of a gang that start together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// There are none.
    NothingToStart,
    /// It is too early to say.
    Incomplete,
    NoPlace,
    /// All have their nodes once Pods there have ended.
    PlaceComing,
    PlaceFree,
}

/// What becomes of one segment of a gang.
pub(crate) struct Decision<'a> {
    pub segment: &'a Segment<'a>,
    /// Its gang's.
    pub priority: i32,
    /// Its number in its gang, and how many segments that has.
    pub number: (usize, usize),
    pub is_exclusive: bool,
    /// Whether the verdict on its gang is on it too.
    pub starts_with_others: bool,
    pub placed: Vec<PlacedDecision<'a>>,
    /// For its pending Pods, and those to come.
    pub choice: Choice<'a>,
    pub is_size_known: bool,
    pub shortfall: Option<Shortfall>,
    pub partial_gang: Option<PartialGang>,
    pub trouble: Option<Trouble<'a>>,
    pub move_step: Option<MoveStep>,
    /// Present if it keeps its gang's in its clique.
    pub spares: Option<Spares<'a>>,
    /// Where nodes can be asked for: the Pods that it needs room for, and how many of each.
    pub needs: Vec<(Arc<PodRequirements>, usize)>,
    /// The Pods to evict for it, be they victims of this plan or of an earlier one.
    pub evictions: Vec<&'a Pod>,
    /// The nodes that it goes on holding, or that its placed Pods bring.
    pub kept: BTreeSet<NodeId>,
    /// The nodes on which it has room that no Pod takes up yet.
    pub expected: BTreeSet<NodeId>,
    /// The nodes to keep other schedulers' Pods off.
    pub guarded: BTreeMap<NodeId, Guard>,
}

impl<'a> Decision<'a> {
    pub fn new(segment: &'a Segment<'a>, priority: i32) -> Self {
        let (placed, choice, evictions, kept, expected, guarded) = Default::default();
        Self {
            segment,
            priority,
            number: (0, 1),
            is_exclusive: false,
            starts_with_others: false,
            placed,
            choice,
            is_size_known: true,
            shortfall: None,
            partial_gang: None,
            trouble: None,
            move_step: None,
            spares: None,
            needs: Vec::new(),
            evictions,
            kept,
            expected,
            guarded,
        }
    }
}

/// What becomes of the record of a segment's move.
pub(crate) enum MoveStep {
    Store(MoveSpec),
    End,
}

/// A segment that runs, and the place that it is to take so that a waiting gang fits.
#[derive(Clone)]
pub(crate) struct PlannedMove<'a> {
    pub domain: &'a Domain,
    pub from: &'a CliqueId,
    pub to: &'a CliqueId,
    /// By name.
    pub nodes: Vec<&'a NodeInfo>,
}

pub(crate) struct Spares<'a> {
    pub clique: &'a CliqueId,
    pub wanted: usize,
    pub nodes: Vec<&'a NodeInfo>,
}

/// A gang in which so many segments lack Pods.
#[derive(Clone)]
pub(crate) struct PartialGang {
    pub title: String,
    pub short: usize,
    /// The domain of the first of them.
    pub first: String,
}

/// For a Pod that is tied to a node.
pub(crate) struct PlacedDecision<'a> {
    pub placed: PlacedPod<'a>,
    /// As the gang has it, unless the ledger has no place for the node.
    pub access: NodeAccess<'a>,
    /// Present if it cannot start there.
    pub recovery: Option<Recovery<'a>>,
}

pub(crate) enum Recovery<'a> {
    /// It is still gated, and only its claim ties it.
    Unassign(&'a Claim),
    Wait(WaitReason),
    /// A pin cannot be undone, so the only cure is a new Pod.
    Replace(WaitReason),
    /// The same, past its disruption budget.
    Delete(WaitReason),
}

/// What a guarded node waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Guard {
    /// A Pod to come.
    Newcomer,
    /// A Pod that exists and is being released.
    Release,
    /// The replacement of a Pod that was there.
    Replacement,
}

#[derive(Default)]
pub(crate) struct Choice<'a> {
    /// Room that can be had now.
    pub assigned: Vec<Assigned<'a>>,
    /// Nodes to keep from later gangs until what is ending there is gone.
    pub awaited: Vec<&'a NodeInfo>,
    /// A clique whose nodes are saved up for it, and those that are free so far.
    pub backfill: Option<(&'a CliqueId, Vec<&'a NodeInfo>)>,
    /// When its gang could start, if that was looked into.
    pub start: Option<Estimate>,
    /// Nodes of its clique that would make a running segment whole, once they come free.
    pub owed: Vec<&'a NodeInfo>,
    /// Nodes that were reserved for Pods to come, and that other Pods have taken.
    pub taken: Vec<&'a NodeInfo>,
    pub victims: Vec<Victim<'a>>,
    /// The nodes that it is to have once segments have made way.
    pub cleared: Vec<&'a NodeInfo>,
    /// Those segments, for its whole gang.
    pub moves: Vec<PlannedMove<'a>>,
    pub waits: Vec<(Vec<&'a Pod>, Wait)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wait {
    /// A scheduler has placed other Pods of the domain.
    MixedPlacement,
    /// It cannot have the nodes that Kueue has chosen.
    KueuesChoice(Objection),
    /// A replacement waits for its forerunner's node, where IMEX keeps running.
    Forerunner {
        node: String,
    },
    RoomComing {
        clique: CliqueId,
        busy_nodes: BTreeSet<String>,
    },
    Preempting {
        clique: CliqueId,
    },
    /// With `bar` if there are Pods of lower priority.
    NoFit {
        why: NoFit,
        bar: Option<PreemptionBar>,
    },
    Quota(QuotaShortage),
    NodeQuota(WaitReason),
    Rollout(StuckRollout),
    /// Its segment's old Pods have yet to leave their clique.
    Moving,
    /// Its whole gang waits, which has this title and needs room for so many segments.
    Gang {
        title: String,
        segments: usize,
        within: Option<String>,
        why: GangWait,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum GangWait {
    OverLimit,
    BeingPreempted,
    RoomComing {
        busy_nodes: BTreeSet<String>,
    },
    Preempting {
        pods: usize,
    },
    /// An empty cluster would hold only so many segments.
    TooLarge {
        fitting: usize,
    },
    /// So many segments fit now, and `next` says why the next does not.
    NoFit {
        fitting: usize,
        next: NoFit,
        bar: Option<PreemptionBar>,
        saved_cliques: usize,
    },
}

impl<'a> Choice<'a> {
    pub(super) fn assign(&mut self, pods: &[(&PodRequest<'a>, &'a NodeInfo)]) {
        self.assigned.extend(pods.iter().map(Assigned::of));
    }

    /// The nodes that it has now, or once Pods there have ended.
    pub fn nodes(&self) -> impl Iterator<Item = &'a NodeInfo> + Clone {
        self.assigned.iter().map(|it| it.node).chain(self.awaited.iter().copied())
    }

    pub(super) fn wait(&mut self, requests: &[&PodRequest<'a>], wait: Wait) {
        self.waits.push((requests.iter().filter_map(|request| Some(request.pod?.pod)).collect(), wait));
    }
}
