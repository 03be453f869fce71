use std::sync::Arc;

use cliquet_api::resources::MovePhase;
use cliquet_api::workloads::WorkloadId;
use jiff::Timestamp;

use super::{AnnotatedPod, Chooser, ClaimRepair, NodeAccess, PlacedPod};
use crate::model::{CliqueId, Domain, Key, MoveRecord, Pod, PodRequirements};
use crate::snapshot::NodeInfo;
use crate::wait::WaitReason;

/// The Pods of one domain. Those that the allocator places must share one clique.
pub(crate) struct Segment<'a> {
    pub key: Key,
    /// `None` until it exists.
    pub domain: Option<&'a Domain>,
    /// Whether a Pod that the webhook put in it, or a gang that it is announced for, has yet to start.
    pub needs_domain: bool,
    pub placed: Vec<PlacedPod<'a>>,
    /// One for each placed Pod.
    pub access: Vec<NodeAccess<'a>>,
    /// The Pods that wait for us to choose their node.
    pub pending: Vec<AnnotatedPod<'a>>,
    /// The Pods that cannot be placed yet, for a reason of their own.
    pub blocked: Vec<(&'a Pod, WaitReason)>,
    /// What counts towards its size: all live Pods whose node is ours to choose, whether placed, pending or neither.
    pub counted: Vec<AnnotatedPod<'a>>,
    /// While it has no such Pod: those that its owners are going to make.
    pub announced: Vec<AnnouncedPods>,
    /// The runs of a CronJob that wait behind, or beside, other Pods of the domain.
    pub waiting_runs: Vec<&'a WorkloadId>,
    /// Whether its pending Pods are such a run, and so need room for all at once although it has its clique.
    pub starts_run: bool,
    pub claim_repairs: Vec<ClaimRepair<'a>>,
    /// Its clique, if it has one or had one chosen.
    pub clique: Option<&'a CliqueId>,
    /// Whether a live Pod has its node in that clique, after which the segment can no longer move.
    pub is_placed: bool,
    /// It may be that of an earlier domain of its name.
    pub stored_move: Option<&'a MoveRecord>,
}

/// Pods of one template that do not exist yet.
pub(crate) struct AnnouncedPods {
    pub requirements: Arc<PodRequirements>,
    pub count: usize,
    /// Whether they come only once others run.
    pub is_staged: bool,
}

impl<'a> Segment<'a> {
    pub fn empty(key: Key, domain: Option<&'a Domain>) -> Self {
        let (placed, access, pending, blocked, counted, claim_repairs) = Default::default();
        let (needs_domain, clique, is_placed) = (false, None, false);
        Self {
            key,
            domain,
            needs_domain,
            placed,
            access,
            pending,
            blocked,
            counted,
            announced: Vec::new(),
            waiting_runs: Vec::new(),
            starts_run: false,
            claim_repairs,
            clique,
            is_placed,
            stored_move: None,
        }
    }

    /// Whether there is anything of it to remember.
    pub fn exists(&self) -> bool {
        self.domain.is_some() || self.needs_domain
    }

    /// Its own move, if that is in this phase.
    pub fn move_in(&self, phase: MovePhase) -> Option<&'a MoveRecord> {
        self.stored_move
            .filter(|it| it.is(phase) && self.domain.is_some_and(|own| own.uid == it.spec.domain_uid))
    }

    pub fn pending_since(&self) -> Option<Timestamp> {
        self.pending.iter().map(|it| it.pod.created).min()
    }

    pub fn placed_on(&self, node: &str) -> impl Iterator<Item = &'a Pod> {
        self.placed.iter().filter(move |it| it.node_name == node).map(|it| it.pod)
    }

    pub fn has_pods_placed_by(&self, chooser: Chooser) -> bool {
        self.placed.iter().any(|it| it.chooser == chooser)
    }

    /// Whether Kueue names each Pod's node. The allocator then only agrees or not, and takes no other node.
    pub fn is_placed_by_kueue(&self) -> bool {
        self.pending
            .iter()
            .map(|it| it.pod)
            .chain(self.placed.iter().map(|it| it.pod))
            .any(|pod| pod.is_placed_by_kueue)
    }

    /// The only clique that it may have: that of its Pods, terminating ones too. One on a dead node may never end, and does not count.
    pub fn confinement(&self) -> Option<&'a CliqueId> {
        let ours = self.placed.iter().filter(|it| it.chooser == Chooser::Allocator).filter_map(|it| it.node);
        self.clique
            .filter(|clique| self.is_placed || ours.clone().any(|node| node.is_in(clique) && node.is_up()))
    }

    /// The nodes of the live Pods that we placed.
    pub fn own_nodes(&self) -> impl Iterator<Item = &'a NodeInfo> + Clone {
        self.placed.iter().filter(|it| it.is_ours_and_live()).filter_map(|it| it.node)
    }

    /// Whether the stored ledger of this clique gives it one of those.
    pub fn is_rooted_in(&self, domain: &Domain, clique: &CliqueId) -> bool {
        self.own_nodes().any(|node| node.is_in(clique) && node.is_held_by(&domain.uid))
    }
}
