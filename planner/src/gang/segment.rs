use std::collections::HashMap;
use std::sync::Arc;

use cliquet_api::resources::MovePhase;
use cliquet_api::workloads::WorkloadId;
use jiff::Timestamp;

use super::{AnnotatedPod, Chooser, ClaimRepair, NodeAccess, PlacedPod};
use crate::model::{CliqueId, Domain, Key, MoveRecord, Pod, PodRequirements};
use crate::snapshot::{NodeInfo, Snapshot};
use crate::wait::WaitReason;

/// The Pods of one domain, or some of a hand-written one. Those that the allocator places must share one clique.
pub(crate) struct Segment<'a> {
    pub key: Key,
    /// `None` until it exists.
    pub domain: Option<&'a Domain>,
    /// Whether a Pod that the webhook put in it, or a gang that it is announced for, has yet to start.
    pub needs_domain: bool,
    /// Those that the webhook has gated or given their claim.
    pub pods: Vec<&'a Pod>,
    /// Present if its domain is hand-written, and has Pods that the allocator places.
    pub share: Option<Box<DomainShare>>,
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

/// One of the segments of a hand-written domain. That with the domain's own key has the Pods that are in no other.
#[derive(Clone, Default)]
pub(crate) struct DomainShare {
    pub size: Size,
    /// Whether no other segment has or wants nodes.
    pub is_sole: bool,
    /// Whether any Pod of the domain has a node.
    pub is_domain_placed: bool,
    /// Whether further Pods may come, of which it is not known in what segment they are.
    pub is_open_ended: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Size {
    /// The Pods that do not exist yet: what they will ask for, and how many ask for that.
    pub missing: Vec<(Arc<PodRequirements>, usize)>,
    /// How many Pods it is meant to have, which leaves out those of a surge.
    pub expected: usize,
    /// How many Pods its owners are going to make, or to let go, only once others run.
    pub promised: usize,
    pub is_known: bool,
    /// Whether an owner that has yet to be created could add to it, and whether Helm is creating them.
    pub may_grow: bool,
    pub is_from_helm: bool,
}

/// For each domain, the positions of its segments. That with the domain's own key comes first.
pub(crate) fn by_domain<'s>(segments: impl Iterator<Item = &'s Segment<'s>>) -> Vec<Vec<usize>> {
    let (mut all, mut shared) = (Vec::new(), HashMap::new());
    for (position, segment) in segments.enumerate() {
        let Some(domain) = segment.share.as_ref().and(segment.domain) else {
            all.extend(segment.key.segment_name().is_none().then(|| vec![position]));
            continue;
        };
        let at = *shared.entry(&domain.uid).or_insert_with(|| (all.len(), all.push(Vec::new())).0);
        let own = &mut all[at];
        own.insert(if segment.key.segment_name().is_none() { 0 } else { own.len() }, position);
    }
    all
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
            pods: Vec::new(),
            share: None,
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
        match self.key.segment_name() {
            None => self.domain.is_some() || self.needs_domain,
            Some(_) => !self.pods.is_empty() || !self.announced.is_empty() || self.stored_move.is_some(),
        }
    }

    /// Whether it has its domain to itself. The choice of a clique is recorded on a domain only then.
    pub fn is_sole(&self) -> bool {
        self.share.as_ref().is_none_or(|it| it.is_sole)
    }

    pub fn chosen_clique(&self) -> Option<&'a CliqueId> {
        self.domain.filter(|_| self.is_sole())?.chosen_clique()
    }

    /// Whether its choice of this clique is recorded, or need not be.
    pub fn has_recorded(&self, clique: &CliqueId) -> bool {
        !self.is_sole() || self.chosen_clique() == Some(clique)
    }

    /// The nodes that the stored ledgers give to its domain, but for those that its other segments are on or were given.
    pub fn held_nodes(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a NodeInfo> {
        self.domain.into_iter().flat_map(move |domain| {
            let is_given_away = move |node: &NodeInfo| {
                let places = snapshot.records_listing(&self.key).flat_map(|record| &record.spec.segments);
                places.filter(|it| it.domain != self.key.name).any(|it| it.nodes.contains(&node.name))
            };
            let is_siblings = move |node: &NodeInfo| {
                let has_pod = node.pods().any(|pod| snapshot.domain_key_of(pod) == Some(&domain.meta.key));
                self.placed_on(&node.name).next().is_none() && (has_pod || is_given_away(node))
            };
            snapshot.nodes_held_by(domain).filter(move |node| self.is_sole() || !is_siblings(node))
        })
    }

    /// Whether a scheduler has placed annotated Pods of it, which the allocator's must not join.
    pub fn is_schedulers(&self) -> bool {
        self.share.is_none() && self.has_pods_placed_by(Chooser::Scheduler)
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
