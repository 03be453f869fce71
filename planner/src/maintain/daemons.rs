//! Replaces outdated daemons as their nodes fall idle.
//!
//! The ledger sets the node aside first, so not even a stale leader can stop a daemon under a job.

use std::collections::BTreeSet;

use cliquet_api::names::label;
use cliquet_api::resources::{DaemonUpgrade, ImexState, ImexStatus, SHARED_DOMAIN};

use crate::capacity::Drafts;
use crate::model::{CliqueId, Kind, Ledger, Pod, REVISION_LABEL, Revision};
use crate::snapshot::{NodeId, NodeInfo, Snapshot};
use crate::writes::{Purpose, Write, delete, pods};

/// How many working daemons may be stopped for a revision of which none has become ready.
const CANARIES: usize = 2;

#[derive(Default)]
pub(super) struct Upgrades {
    pub writes: Vec<Write>,
    pub set_aside: Vec<NodeId>,
    /// The cliques that must wait for a canary.
    pub postponed: BTreeSet<CliqueId>,
}

struct Rollout<'a> {
    snapshot: &'a Snapshot,
    revision: &'a Revision,
    /// How many more may be stopped. It is counted only when one is to be.
    allowance: Option<usize>,
    is_held_back: bool,
}

impl<'a> Rollout<'a> {
    fn daemon_on(&self, node: &'a NodeInfo) -> Option<&'a Pod> {
        let is_it = |pod: &&Pod| pod.is_daemon() && pod.meta.key.namespace == self.revision.namespace;
        node.pods().filter(is_it).max_by_key(|pod| (pod.is_live(), pod.meta.version))
    }

    fn is_current(&self, pod: &Pod) -> bool {
        revision_of(pod) == Some(&*self.revision.hash)
    }

    /// Helm and Flux wait until a DaemonSet counts every Pod as updated, which would take as long as the longest job.
    ///
    /// So one that has to stay gets the new hash, and keeps its true one in a label of ours.
    fn settle(&self, node: &NodeInfo, pod: &Pod) -> Option<Write> {
        let (own, newest) = (revision_of(pod)?, &*self.revision.hash);
        // No ledger can set such a node aside, and it may yet turn out to serve a domain.
        let is_adrift = node.clique.is_none() && !node.is_off_fabric();
        let must_stay = own == newest || is_adrift || !node.holders.is_empty() || !self.is_idle(node);
        let is_due =
            must_stay && !node.is_upgrading && pod.requirements.labels.get(REVISION_LABEL) != Some(newest);
        is_due.then(|| pods::relabel_daemon(pod, newest, (own != newest).then_some(own)))
    }

    fn is_idle(&self, node: &NodeInfo) -> bool {
        let serves_nothing = node.fabric.as_ref().is_some_and(|it| {
            it.unlisted.is_empty() && it.channels.is_empty() && !serves_one_domain(&it.imex)
        });
        serves_nothing && node.is_up() && node.pods().all(|pod| self.snapshot.domain_key_of(pod).is_none())
    }

    /// The daemon of an idle node, if it is outdated and its turn has come.
    fn take(&mut self, node: &'a NodeInfo) -> Option<&'a Pod> {
        let pod =
            self.daemon_on(node).filter(|pod| !self.is_current(pod) && pod.is_live() && !pod.is_down)?;
        if !self.is_idle(node) {
            return None;
        }
        if pod.is_ready {
            let left = self.allowance.unwrap_or_else(|| self.count_allowance());
            self.allowance = Some(left.saturating_sub(1));
            self.is_held_back |= left == 0;
            return (left > 0).then_some(pod);
        }
        Some(pod)
    }

    fn count_allowance(&self) -> usize {
        let mut lost = 0;
        for node in self.snapshot.nodes.all().filter(|node| node.is_up()) {
            // A node that no longer runs our DaemonSets gets no successor.
            let is_served = node
                .pods()
                .any(|it| it.belongs_to_node() && it.meta.key.namespace == self.revision.namespace);
            lost += usize::from(match self.daemon_on(node) {
                Some(pod) if self.is_current(pod) && pod.is_ready => return usize::MAX,
                // One that runs and reports a fault of its node says nothing against its revision.
                Some(pod) if self.is_current(pod) => {
                    node.fabric.as_ref().is_none_or(|it| it.imex.state != ImexState::Failed)
                }
                Some(pod) => node.is_upgrading || pod.meta.is_deleting,
                None => is_served,
            });
        }
        CANARIES.saturating_sub(lost)
    }
}

fn revision_of(pod: &Pod) -> Option<&str> {
    pod.requirements.labels.get(label::OUTDATED).or(pod.requirements.labels.get(REVISION_LABEL))
}

/// The shared IMEX runs on idle nodes too.
fn serves_one_domain(imex: &ImexStatus) -> bool {
    imex.state == ImexState::Ready && imex.domain != SHARED_DOMAIN
}

/// A node that has left, or gone over to its host's IMEX, gets no successor to wait for.
fn needs_no_daemon(node: &NodeInfo) -> bool {
    let is_host_managed = node.fabric.as_ref().is_some_and(|it| it.imex.host_managed);
    node.object.is_none() || (is_host_managed && !node.pods().any(|pod| pod.is_daemon()))
}

pub(super) fn upgrade_daemons<'a>(
    snapshot: &'a Snapshot,
    cliques: &BTreeSet<CliqueId>,
    nodes: &BTreeSet<String>,
    drafts: &mut Drafts<'a>,
) -> Upgrades {
    let (ledgers, mut upgrades) =
        (|| cliques.iter().filter_map(|clique| snapshot.ledger(clique)), Upgrades::default());
    for ledger in ledgers() {
        let moot = ledger
            .spec
            .upgrading
            .iter()
            .filter(|it| snapshot.nodes.get(&it.node).is_none_or(needs_no_daemon));
        moot.for_each(|upgrade| drafts.edit(ledger).upgrading.retain(|other| other != upgrade));
    }
    let Some(revision) = snapshot.daemon_revision() else { return upgrades };
    let mut rollout = Rollout { snapshot, revision, allowance: None, is_held_back: false };
    for ledger in ledgers() {
        upgrades.writes.extend(finish_upgrades(&rollout, ledger, drafts));
        upgrades.set_aside.extend(begin_upgrades(&mut rollout, ledger, drafts));
        upgrades.postponed.extend(std::mem::take(&mut rollout.is_held_back).then(|| ledger.clique.clone()));
    }
    for node in nodes.iter().filter_map(|name| snapshot.nodes.get(name)) {
        let Some(pod) = rollout.daemon_on(node).filter(|pod| pod.is_live()) else { continue };
        if pod.is_down && !rollout.is_current(pod) {
            // It has no IMEX to lose, and a Pod that holds its node would wait for it for ever.
            upgrades.writes.push(delete(Purpose::DeleteDaemon, Kind::Pod, &pod.meta));
        } else if let Some(write) = rollout.settle(node, pod) {
            upgrades.writes.push(write);
        } else if node.is_off_fabric() {
            upgrades.writes.extend(rollout.take(node).map(pods::evict));
        }
    }
    upgrades
}

/// Evicts the daemons of the nodes that the stored ledger sets aside, and gives back those that have a new one.
fn finish_upgrades<'a>(rollout: &Rollout<'a>, ledger: &'a Ledger, drafts: &mut Drafts<'a>) -> Vec<Write> {
    let mut evictions = Vec::new();
    for upgrade in &ledger.spec.upgrading {
        let node = rollout.snapshot.nodes.get(&upgrade.node).filter(|node| !needs_no_daemon(node));
        let Some(pod) = node.and_then(|node| rollout.daemon_on(node)) else { continue };
        if pod.meta.uid == upgrade.pod_uid {
            evictions.extend(pod.is_live().then(|| pods::evict(pod)));
        } else if pod.meta.version > upgrade.pod_version.parse().unwrap_or(0) {
            // Only a successor proves that the old Pod has gone. A snapshot without it may just be older.
            drafts.edit(ledger).upgrading.retain(|other| other != upgrade);
        }
    }
    evictions
}

fn begin_upgrades<'a>(rollout: &mut Rollout<'a>, ledger: &'a Ledger, drafts: &mut Drafts<'a>) -> Vec<NodeId> {
    let mut set_aside = Vec::new();
    for node in rollout.snapshot.nodes.in_clique(&ledger.clique).filter(|node| !node.is_upgrading) {
        let is_free = node.holders.iter().all(|holder| holder.clique == ledger.clique)
            && drafts.edit(ledger).holder(&node.name).is_none();
        if let Some(pod) = is_free.then(|| rollout.take(node)).flatten() {
            let (pod_uid, pod_version) = (pod.meta.uid.clone(), pod.meta.version.to_string());
            drafts.edit(ledger).upgrading.push(DaemonUpgrade {
                node: node.name.clone(),
                pod_uid,
                pod_version,
            });
            set_aside.push(node.id);
        }
    }
    set_aside
}
