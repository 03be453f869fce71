use std::collections::BTreeSet;

use crate::model::{CliqueId, Pod};
use crate::schedule::Decision;
use crate::snapshot::{NodeId, NodeInfo, Snapshot};
use crate::wait::WaitReason;
use crate::writes::Write;

/// How far this plan takes one decision.
pub(crate) struct Outcome<'a> {
    pub decision: &'a Decision<'a>,
    pub writes: Vec<Write>,
    /// The nodes that its domain has once they are made.
    pub nodes: BTreeSet<NodeId>,
    pub released: Vec<(&'a Pod, &'a NodeInfo)>,
    /// The clique, if these are the segment's first Pods to be sent to their nodes.
    pub first_placement: Option<&'a CliqueId>,
    /// Why the ledger does not take the nodes that were chosen.
    pub refusal: Option<WaitReason>,
    /// Why no container may start, if they wait for their peers.
    pub barrier: Option<WaitReason>,
    /// Why they do not wait for their peers, although they asked to.
    pub barrier_refusal: Option<String>,
    /// Whether a Pod waits for another domain's taint to go.
    pub awaits_taint: bool,
}

impl<'a> Outcome<'a> {
    pub fn new(decision: &'a Decision<'a>) -> Self {
        let (writes, released, first_placement, refusal, barrier, barrier_refusal, awaits_taint) =
            Default::default();
        let nodes = decision.kept.clone();
        Self {
            decision,
            writes,
            nodes,
            released,
            first_placement,
            refusal,
            barrier,
            barrier_refusal,
            awaits_taint,
        }
    }

    /// The cliques whose ledgers list its domain, or are about to.
    pub(super) fn cliques(&self, snapshot: &'a Snapshot) -> BTreeSet<&'a CliqueId> {
        let stored = snapshot.ledgers_of(&self.decision.segment.key.domain()).map(|ledger| &ledger.clique);
        stored.chain(self.nodes.iter().filter_map(|id| snapshot.nodes[*id].clique.as_ref())).collect()
    }
}
