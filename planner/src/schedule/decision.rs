//! What the stage decides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Objection, PreemptionBar, Victim};
use crate::gang::{AnnotatedPod, NodeAccess, PlacedPod, Segment};
use crate::model::{Claim, CliqueId, Pod, PodRequirements};
use crate::placement::{NoFit, PodRequest};
use crate::snapshot::{NodeId, NodeInfo};
use crate::wait::WaitReason;

/// What becomes of one segment of a gang.
pub(crate) struct Decision<'a> {
    pub segment: &'a Segment<'a>,
    /// Its gang's.
    pub priority: i32,
    pub placed: Vec<PlacedDecision<'a>>,
    /// For its pending Pods, and those to come.
    pub choice: Choice<'a>,
    pub is_size_known: bool,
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
        Self { segment, priority, placed, choice, is_size_known: true, evictions, kept, expected, guarded }
    }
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
    /// A clique whose nodes are saved up for it with no end in sight, and those that are free so far.
    pub backfill: Option<(&'a CliqueId, Vec<&'a NodeInfo>)>,
    pub victims: Vec<Victim<'a>>,
    pub waits: Vec<(Vec<&'a Pod>, Wait)>,
}

/// Room for one Pod. Without the Pod, it is kept for one to come.
pub(crate) struct Assigned<'a> {
    pub node: &'a NodeInfo,
    pub requirements: Arc<PodRequirements>,
    pub pod: Option<AnnotatedPod<'a>>,
    pub is_direct: bool,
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
}

impl<'a> Choice<'a> {
    pub(super) fn assign(&mut self, pods: &[(&PodRequest<'a>, &'a NodeInfo)]) {
        self.assigned.extend(pods.iter().map(|(request, node)| Assigned {
            node,
            requirements: request.requirements.clone(),
            pod: request.pod,
            is_direct: request.is_direct,
        }));
    }

    pub(super) fn wait(&mut self, requests: &[&PodRequest<'a>], wait: Wait) {
        self.waits.push((requests.iter().filter_map(|request| Some(request.pod?.pod)).collect(), wait));
    }
}
