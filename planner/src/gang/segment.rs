use std::cmp::Reverse;

use jiff::Timestamp;

use super::{AnnotatedPod, Chooser, ClaimRepair, NodeAccess, PlacedPod};
use crate::model::{CliqueId, Domain, Key, Pod};
use crate::snapshot::NodeInfo;
use crate::wait::WaitReason;

/// The segments that queue as one. So far each segment is a gang by itself.
pub(crate) struct Gang<'a> {
    pub segments: Vec<Segment<'a>>,
}

/// The Pods of one domain. Those that the allocator places must share one clique.
pub(crate) struct Segment<'a> {
    pub key: Key,
    /// `None` until it exists.
    pub domain: Option<&'a Domain>,
    /// Whether a Pod that the webhook put in it has yet to start, and so needs the domain.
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
    pub claim_repairs: Vec<ClaimRepair<'a>>,
    /// Its clique, if it has one or had one chosen.
    pub clique: Option<&'a CliqueId>,
    /// Whether a live Pod has its node in that clique, after which the segment can no longer move.
    pub is_placed: bool,
}

impl Gang<'_> {
    fn pending(&self) -> impl Iterator<Item = &Pod> {
        self.segments.iter().flat_map(|segment| &segment.pending).map(|it| it.pod)
    }

    /// The lowest among its pending Pods, so that none gets ahead on a sibling's priority.
    pub fn priority(&self) -> i32 {
        self.pending().map(|pod| pod.priority).min().unwrap_or(i32::MIN)
    }

    pub fn pending_since(&self) -> Option<Timestamp> {
        self.segments.iter().filter_map(Segment::pending_since).min()
    }

    /// Priority, then running gangs that lack a Pod, then age.
    pub fn queue_position(&self) -> impl Ord + use<> {
        let is_running = self.segments.iter().any(|segment| segment.is_placed);
        // Creation times are whole seconds, and versions rise with time.
        let arrival = self.pending().map(|pod| pod.meta.version).min();
        (Reverse(self.priority()), !is_running, self.pending_since(), arrival)
    }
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
            claim_repairs,
            clique,
            is_placed,
        }
    }

    /// Whether there is anything of it to remember.
    pub fn exists(&self) -> bool {
        self.domain.is_some() || self.needs_domain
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

    /// The nodes of the live Pods that we placed.
    pub fn own_nodes(&self) -> impl Iterator<Item = &'a NodeInfo> + Clone {
        self.placed.iter().filter(|it| it.is_ours_and_live()).filter_map(|it| it.node)
    }

    /// Whether the stored ledger of this clique gives it one of those.
    pub fn is_rooted_in(&self, domain: &Domain, clique: &CliqueId) -> bool {
        self.own_nodes().any(|node| node.is_in(clique) && node.is_held_by(&domain.uid))
    }
}
