//! The snapshot, with what one plan has promised so far laid over it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use cliquet_api::resources::LedgerDomain;

use super::{Claimant, Drafts, GangRules, Reservation, When, enter, reservations_on};
use crate::model::{CliqueId, Domain, DomainUid, PodRequirements};
use crate::settings::Settings;
use crate::snapshot::{NodeId, NodeInfo, Snapshot};
use crate::wait::WaitReason;

/// A Pod that has a node in this plan, but is not on it in the snapshot.
#[derive(Clone)]
pub(crate) struct IncomingPod<'a> {
    pub domain: &'a DomainUid,
    pub node: &'a NodeInfo,
    pub requirements: Arc<PodRequirements>,
    pub is_direct: bool,
}

/// Every filter looks into it, and nobody outside chooses its keys, so it has a quick hash.
pub(crate) type Promises<'a> = HashMap<NodeId, Reservation<'a>, foldhash::fast::FixedState>;

/// A copy is a trial, which is thrown away.
#[derive(Clone)]
pub(crate) struct Capacity<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    /// The ledgers without the members that are free.
    tidied: &'a Drafts<'a>,
    /// Each node's latest promise.
    promised: Promises<'a>,
    incoming: Vec<IncomingPod<'a>>,
    /// Whether any of those has anti-affinity. Mostly none has, and no filter need go through them.
    pub has_incoming_repellers: bool,
    /// Whether any of those claims from a template. Only then can a domain's other segment want the same node.
    has_incoming_from_template: bool,
    /// The domains that keep others off their nodes only for Pods that are terminating or not yet released.
    pub unsettled: Rc<HashSet<DomainUid>>,
    /// Those of the gang whose turn it is.
    pub gang: GangRules<'a>,
    /// By clique, the domains that this plan has promised room there, and whether each wants it to itself.
    tenants: HashMap<&'a CliqueId, Vec<(&'a DomainUid, bool)>>,
    has_exclusive_tenants: bool,
    /// The cliques in which an earlier gang waits for a channel. One that has yet to start gives way there, or each could wait for the other's.
    pub awaited_channels: BTreeSet<&'a CliqueId>,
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
            has_incoming_from_template: false,
            unsettled: Rc::default(),
            gang: GangRules::default(),
            tenants: HashMap::new(),
            has_exclusive_tenants: false,
            awaited_channels: BTreeSet::new(),
        }
    }

    pub fn promise(&mut self, node: &'a NodeInfo, reservation: Reservation<'a>) {
        self.promised.insert(node.id, reservation);
        if let Some((clique, domain)) = node.clique.as_ref().zip(reservation.domain()) {
            let (tenants, tenant) =
                (self.tenants.entry(clique).or_default(), (domain, self.gang.is_exclusive));
            tenants.extend((!tenants.contains(&tenant)).then_some(tenant));
            self.has_exclusive_tenants |= self.gang.is_exclusive;
        }
    }

    pub fn expect(&mut self, pod: IncomingPod<'a>) {
        self.has_incoming_repellers |= !pod.requirements.anti_affinity.is_empty();
        self.has_incoming_from_template |= !pod.is_direct;
        self.incoming.push(pod);
    }

    /// A domain of the gang whose turn it is.
    pub fn claimant(&self, domain: &'a DomainUid, is_placed: bool) -> Claimant<'a> {
        let GangRules { has_started, priority, spares_to_leave, ends_by, .. } = self.gang;
        Claimant {
            domain,
            is_placed,
            is_running: is_placed || has_started,
            priority,
            respects_spares: spares_to_leave.is_some(),
            ends_by,
        }
    }

    /// A copy for a first search, if spares could make that differ.
    pub fn leaving_spares(&self, wanted: usize) -> Option<Self> {
        (wanted > 0 || self.snapshot.has_spares()).then(|| {
            let mut copy = self.clone();
            copy.gang.spares_to_leave = Some(wanted);
            copy
        })
    }

    pub fn promise_on(&self, node: &NodeInfo) -> Option<Reservation<'a>> {
        self.promised.get(&node.id).copied()
    }

    /// The first reservation that keeps the claimant off a node.
    #[inline]
    pub fn closed_by(&self, node: &'a NodeInfo, to: Claimant, when: When) -> Option<Reservation<'a>> {
        // A gang's segments come to a shared node together, so each knows what the others need of it.
        let is_shared_with = |it: &Reservation| {
            (node.is_shared() || matches!(it, Reservation::Spare(..)))
                && !matches!(it, Reservation::Ledger(holder) if !node.is_in(&holder.clique))
                && it.domain().is_some_and(|uid| self.gang.has(uid))
        };
        reservations_on(node, self.promise_on(node))
            .find(|it| it.closes(node, to, when, &self.unsettled) && !is_shared_with(it))
    }

    /// Whether another segment of the gang has been given the whole node.
    pub fn is_siblings(&self, node: &NodeInfo, own: &DomainUid) -> bool {
        !self.gang.domains.is_empty()
            && !node.is_shared()
            && self
                .promise_on(node)
                .and_then(Reservation::domain)
                .is_some_and(|uid| uid != own && self.gang.has(uid))
    }

    /// Whether the claimant may not come into a node's clique, because it or a gang there wants no other.
    pub fn is_excluded(&self, node: &NodeInfo, to: Claimant, when: When) -> bool {
        let is_rare = self.gang.is_exclusive
            || self.has_exclusive_tenants
            || !self.snapshot.exclusive_cliques.is_empty();
        let Some(clique) = node.clique.as_ref().filter(|_| is_rare && !to.is_placed) else { return false };
        let clashes = |uid: &str, is_exclusive: bool| {
            (is_exclusive || self.gang.is_exclusive) && uid != &**to.domain && !self.gang.has(uid)
        };
        let stays = |entry: &LedgerDomain| {
            entry.active().next().is_some()
                && (when.is_now()
                    || (when.keeps_domain(&entry.uid) && !self.unsettled.contains(entry.uid.as_str())))
        };
        let mut stored = self.snapshot.ledger(clique).into_iter().flat_map(|ledger| &ledger.spec.domains);
        stored.any(|entry| stays(entry) && clashes(&entry.uid, entry.exclusive))
            || self
                .tenants
                .get(clique)
                .into_iter()
                .flatten()
                .any(|(uid, it)| when.keeps_domain(uid) && clashes(uid, *it))
    }

    pub fn incoming(&self, when: When<'_>) -> impl Iterator<Item = &IncomingPod<'a>> + Clone {
        self.incoming.iter().filter(move |pod| self.counts(pod, when))
    }

    fn counts(&self, pod: &IncomingPod, when: When) -> bool {
        when.keeps_domain(pod.domain) || self.gang.has(pod.domain)
    }

    /// Pods come only to nodes that a ledger or this plan has given away, which spares most nodes the search.
    pub fn may_have_incoming(&self, node: &NodeInfo) -> bool {
        !self.incoming.is_empty()
            && (!node.holders.is_empty()
                || ((node.is_shared() || self.has_incoming_from_template)
                    && self.promised.contains_key(&node.id)))
    }

    pub fn incoming_on(
        &self,
        node: &NodeInfo,
        when: When<'_>,
    ) -> impl Iterator<Item = &IncomingPod<'a>> + Clone {
        let all = if self.may_have_incoming(node) { &self.incoming[..] } else { &[] };
        all.iter().filter(move |pod| pod.node.id == node.id && self.counts(pod, when))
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
            None => {
                let tenants = self.tenants.get(&ledger.clique).into_iter().flatten().map(|(other, _)| *other);
                let siblings = tenants.filter(|other| *other != uid && self.gang.has(other));
                let new = siblings.filter(|other| !entries.iter().any(|entry| **other == entry.uid)).count();
                let lacking = (entries.len() + new + 2).saturating_sub(node.channel_count() as usize);
                // A sibling that has yet to start looks as if it would leave, and needs its channel.
                let freed = entries.iter().filter(|it| is_gone(it) && !self.gang.has(&it.uid));
                lacking == 0 || freed.count() >= lacking.min(new + 1)
            }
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

    pub fn into_promises(self) -> Promises<'a> {
        self.promised
    }
}
