//! Nodes for some of one segment's Pods.

use cliquet_api::names::label;

use super::affinity::is_drawn_to;
use super::batches::{Batch, batches};
use super::effort::CutOff;
use super::exhaustive::Exhaustive;
use super::filters::{FilterFailure, Trial};
use super::request::{PodRequest, Seat};
use crate::capacity::When;
use crate::model::{Bulk, CliqueId, DomainUid};
use crate::snapshot::{NodeInfo, Snapshot};

#[derive(Clone)]
pub(crate) struct Packing<'t, 'a> {
    pub trial: &'t Trial<'t, 'a>,
    /// One for each Pod, so a request for several is here that often.
    pub pods: Vec<Seat<'t, 'a>>,
}

impl<'t, 'a> Packing<'t, 'a> {
    pub fn new(trial: &'t Trial<'t, 'a>) -> Self {
        Self { trial, pods: Vec::new() }
    }

    pub fn check(
        &self,
        request: &'t PodRequest<'a>,
        node: &'a NodeInfo,
        when: When,
    ) -> Result<(), FilterFailure<'t>> {
        self.trial.check(request, node, &self.pods, when)
    }

    /// Puts each of a request's Pods on the first of these nodes that takes it, and says whether all found one.
    pub fn first_fit(&mut self, request: &'t PodRequest<'a>, mut nodes: &[&'a NodeInfo], when: When) -> bool {
        let may_come_back = !request.requirements.spread.is_empty();
        (0..request.count).all(|_| {
            let Some(at) = nodes.iter().position(|node| self.check(request, node, when).is_ok()) else {
                return false;
            };
            self.pods.push((request, nodes[at]));
            nodes = if may_come_back { nodes } else { &nodes[at..] };
            true
        })
    }

    /// Whether these nodes together have as much as the Pods ask for. It is quick, and rules most cliques out.
    pub fn has_bulk(
        &self,
        requests: &[&PodRequest],
        nodes: impl Iterator<Item = &'a NodeInfo>,
        when: When,
    ) -> bool {
        let asked = Bulk::sum(requests.iter().map(|request| request.least_bulk.times(request.count)));
        asked.is_within(Bulk::sum(nodes.map(|node| self.trial.free_on(node, &self.pods, when))))
    }

    /// With all these Pods too, if there is any way. The trial's effort tells of a search that was cut off.
    pub fn with_all(
        &self,
        requests: &[&'t PodRequest<'a>],
        nodes: &[&'a NodeInfo],
        when: When,
    ) -> Option<Self> {
        let mut packing = self.clone();
        if requests.iter().all(|request| packing.first_fit(request, nodes, when)) {
            return Some(packing);
        }
        let batches = batches(self.trial.capacity.snapshot, requests);
        if is_first_fit_best(&batches) || self.is_hopeless(&batches, nodes, when) {
            return None;
        }
        match Exhaustive::search(self.trial, &self.pods, &batches, nodes, when) {
            Ok(found) => found.map(|pods| Self { trial: self.trial, pods }),
            Err(CutOff) => {
                self.trial.effort.note_cut_off(nodes.first().and_then(|node| node.clique.as_ref()));
                None
            }
        }
    }

    /// Whether no Pod can be the first, or one lacks Pods to be near that none of the others can stand for.
    fn is_hopeless(&self, batches: &[Batch<'t, 'a>], nodes: &[&'a NodeInfo], when: When) -> bool {
        let verdicts = |pod| nodes.iter().map(move |node| self.check(pod, node, when));
        let kinds = || batches.iter().map(|batch| batch[0]);
        let is_lonely = |pod: &'t PodRequest<'a>| {
            !kinds().any(|other| is_drawn_to(&pod.requirements, &other.requirements))
                && verdicts(pod).all(|it| it.is_err_and(|failure| failure != FilterFailure::TopologySpread))
        };
        kinds().flat_map(verdicts).all(|it| it.is_err()) || kinds().any(is_lonely)
    }
}

/// It is for Pods that are all alike, unless they are drawn together or have two rules that span nodes.
fn is_first_fit_best(batches: &[Batch]) -> bool {
    let [only] = batches else { return false };
    let own = &only[0].requirements;
    let far = own.anti_affinity.iter().filter(|term| term.topology_key != label::HOSTNAME);
    own.affinity.is_empty() && far.count() + own.spread.len() <= 1
}

/// A domain's own nodes, those with Pods first. Then the freest of the others, so that it takes as few as it can,
/// or where nodes are shared the fullest, so that whole ones are left. Suspect ones come last.
pub(crate) fn nodes_in_order<'a>(
    snapshot: &'a Snapshot,
    clique: &CliqueId,
    uid: &DomainUid,
) -> Vec<&'a NodeInfo> {
    let mut nodes: Vec<_> = snapshot.nodes.in_clique(clique).collect();
    nodes.sort_by_cached_key(|node| {
        let is_own = node.is_held_by(uid);
        let is_occupied = is_own && node.pods().any(|pod| pod.annotated.is_some());
        let preference = snapshot.free_gpus(node) * if node.is_shared() { 1 } else { -1 };
        (
            !is_own,
            !is_occupied,
            node.is_closed_to(Some(uid)),
            node.is_suspect,
            preference,
            node.holders.is_empty(),
        )
    });
    nodes
}
