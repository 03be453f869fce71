//! The snapshot, with what one plan has promised so far laid over it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use cliquet_api::resources::LedgerDomain;

use super::{Claimant, Drafts, Reservation, When, enter, reservations_on};
use crate::model::{CliqueId, Domain, DomainUid, PodRequirements};
use crate::settings::Settings;
use crate::snapshot::{NodeId, NodeInfo, Snapshot};
use crate::wait::WaitReason;

/// A Pod that has a node in this plan, but is not on it in the snapshot.
pub(crate) struct IncomingPod<'a> {
    pub domain: &'a DomainUid,
    pub node: &'a NodeInfo,
    pub requirements: Arc<PodRequirements>,
    pub is_direct: bool,
}

pub(crate) struct Capacity<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    /// The ledgers without the members that are free.
    tidied: &'a Drafts<'a>,
    /// Each node's latest promise.
    promised: HashMap<NodeId, Reservation<'a>>,
    incoming: Vec<IncomingPod<'a>>,
    /// Whether any of those has anti-affinity. Mostly none has, and no filter need go through them.
    pub has_incoming_repellers: bool,
    /// The domains that keep others off their nodes only for Pods that are terminating or not yet released.
    pub unsettled: HashSet<DomainUid>,
}

impl<'a> Capacity<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        settings: &'a Settings,
        tidied: &'a Drafts<'a>,
        upgrading: &[NodeId],
    ) -> Self {
        let promised = upgrading.iter().map(|node| (*node, Reservation::DaemonUpgrade)).collect();
        Self {
            snapshot,
            settings,
            tidied,
            promised,
            incoming: Vec::new(),
            has_incoming_repellers: false,
            unsettled: HashSet::new(),
        }
    }

    pub fn promise(&mut self, node: &NodeInfo, reservation: Reservation<'a>) {
        self.promised.insert(node.id, reservation);
    }

    pub fn expect(&mut self, pod: IncomingPod<'a>) {
        self.has_incoming_repellers |= !pod.requirements.anti_affinity.is_empty();
        self.incoming.push(pod);
    }

    pub fn promise_on(&self, node: &NodeInfo) -> Option<Reservation<'a>> {
        self.promised.get(&node.id).copied()
    }

    /// The first reservation that keeps the claimant off a node.
    pub fn closed_by(&self, node: &'a NodeInfo, to: Claimant, when: When) -> Option<Reservation<'a>> {
        reservations_on(node, self.promise_on(node)).find(|it| it.closes(node, to, when, &self.unsettled))
    }

    pub fn incoming(&self, when: When<'_>) -> impl Iterator<Item = &IncomingPod<'a>> + Clone {
        self.incoming.iter().filter(move |pod| when.keeps_domain(pod.domain))
    }

    pub fn incoming_on(
        &self,
        node: &NodeInfo,
        when: When<'_>,
    ) -> impl Iterator<Item = &IncomingPod<'a>> + Clone {
        // Pods come only to nodes that a ledger or this plan has given away, which spares most nodes the search.
        let is_given = !node.holders.is_empty() || (node.is_shared() && self.promised.contains_key(&node.id));
        let all = if is_given { &self.incoming[..] } else { &[] };
        all.iter().filter(move |pod| pod.node.id == node.id && when.keeps_domain(pod.domain))
    }

    /// Whether a node's clique has a channel for this domain, once the domains that `is_gone` picks have left.
    pub fn has_channel(
        &self,
        node: &NodeInfo,
        uid: &DomainUid,
        is_gone: impl Fn(&LedgerDomain) -> bool,
    ) -> bool {
        let Some(ledger) = &node.shared else { return true };
        let entries = &self.tidied.latest(ledger).domains;
        match entries.iter().find(|entry| *uid == entry.uid) {
            Some(own) => own.channel < node.channel_count(),
            // A new domain gets the lowest that is free.
            None => entries.len() + 1 < node.channel_count() as usize || entries.iter().any(is_gone),
        }
    }

    /// Whether the ledger could list a node for a domain. A ledger that is being made or switched is waited for.
    pub fn could_enter(&self, domain: &Domain, node: &NodeInfo, is_direct: bool) -> Result<(), WaitReason> {
        let Some(ledger) = node.clique.as_ref().and_then(|clique| self.snapshot.ledger(clique)) else {
            return Ok(());
        };
        let mut trial = self.tidied.latest(ledger).clone();
        if trial.isolation() != ledger.spec.isolation() {
            return Ok(());
        }
        enter(self.snapshot, self.settings, &ledger.clique, &mut trial, domain, node, is_direct)
    }

    /// The cliques in which this plan has promised room.
    pub fn promised_cliques(&self) -> BTreeSet<CliqueId> {
        let nodes = self.promised.keys().map(|id| &self.snapshot.nodes[*id]);
        nodes.chain(self.incoming.iter().map(|pod| pod.node)).filter_map(|node| node.clique.clone()).collect()
    }

    pub fn into_promises(self) -> HashMap<NodeId, Reservation<'a>> {
        self.promised
    }
}
