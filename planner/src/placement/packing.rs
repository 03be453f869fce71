//! Nodes for some of one segment's Pods.

use super::filters::{FilterFailure, Trial};
use super::request::PodRequest;
use crate::capacity::When;
use crate::model::{CliqueId, DomainUid};
use crate::snapshot::{NodeInfo, Snapshot};

#[derive(Clone)]
pub(crate) struct Packing<'t, 'a> {
    pub trial: &'t Trial<'t, 'a>,
    /// One for each Pod, so a request for several is here that often.
    pub pods: Vec<(&'t PodRequest<'a>, &'a NodeInfo)>,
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
    pub fn first_fit(&mut self, request: &'t PodRequest<'a>, nodes: &[&'a NodeInfo], when: When) -> bool {
        (0..request.count).all(|_| {
            let node = nodes.iter().find(|node| self.check(request, node, when).is_ok());
            self.pods.extend(node.map(|node| (request, *node)));
            node.is_some()
        })
    }
}

/// A domain's own nodes, those with Pods first. Then the freest of the others, so that it takes as few as it can,
/// or where nodes are shared the fullest, so that whole ones are left.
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
        (!is_own, !is_occupied, node.is_closed_to(Some(uid)), preference, node.holders.is_empty())
    });
    nodes
}
