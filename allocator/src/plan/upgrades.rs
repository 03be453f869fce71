//! Replaces outdated daemons as their nodes fall idle.
//!
//! The ledger sets the node aside first, so not even a stale leader can stop a daemon under a job.

use std::collections::BTreeSet;

use cliquet_api::names::label;
use cliquet_api::resources::{DaemonUpgrade, ImexState, ImexStatus, SHARED_DOMAIN};

use super::round::{Mark, Purpose, Round};
use super::writes::{self, Write};
use crate::cluster::{Cluster, Host};
use crate::model::{Kind, Ledger, Pod, REVISION_LABEL, Revision};

/// How many working daemons may be stopped for a revision of which none has become ready.
const CANARIES: usize = 2;

struct Rollout<'a> {
    cluster: &'a Cluster,
    revision: &'a Revision,
    /// How many more may be stopped. It is counted only when one is to be.
    allowance: Option<usize>,
    is_held_back: bool,
}

impl<'a> Rollout<'a> {
    fn daemon_on(&self, host: &'a Host) -> Option<&'a Pod> {
        let is_it = |pod: &&Pod| pod.is_daemon() && pod.meta.key.namespace == self.revision.namespace;
        host.residents
            .iter()
            .map(|pod| &**pod)
            .filter(is_it)
            .max_by_key(|pod| (!pod.meta.is_deleting, pod.meta.version))
    }

    fn is_current(&self, pod: &Pod) -> bool {
        revision_of(pod) == Some(&*self.revision.hash)
    }

    /// Helm and Flux wait until a DaemonSet counts every Pod as updated, which would take as long as the longest job.
    ///
    /// So one that has to stay gets the new hash, and keeps its true one in a label of ours.
    fn settle(&self, host: &Host, pod: &Pod) -> Option<Write> {
        let (own, newest) = (revision_of(pod)?, &*self.revision.hash);
        // No ledger can set such a node aside, and it may yet turn out to serve a domain.
        let is_adrift = host.clique().is_empty() && !host.is_off_fabric();
        let must_stay = own == newest || is_adrift || !host.holders.is_empty() || !self.is_idle(host);
        let is_due = must_stay && !host.is_upgrading && pod.shape.labels.get(REVISION_LABEL) != Some(newest);
        is_due.then(|| writes::relabel_daemon(pod, newest, (own != newest).then_some(own)))
    }

    fn is_idle(&self, host: &Host) -> bool {
        let serves_nothing = host.fabric.as_ref().is_some_and(|it| {
            it.unlisted.is_empty() && it.channels.is_empty() && !serves_one_domain(&it.imex)
        });
        serves_nothing
            && host.is_up()
            && host.residents.iter().all(|pod| self.cluster.domain_key_of(pod).is_none())
    }

    /// The daemon of an idle node, if it is outdated and its turn has come.
    fn take(&mut self, host: &'a Host) -> Option<&'a Pod> {
        let pod = self
            .daemon_on(host)
            .filter(|pod| !self.is_current(pod) && !pod.meta.is_deleting && !pod.is_down)?;
        if !self.is_idle(host) {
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
        for host in self.cluster.hosts.all().filter(|host| host.is_up()) {
            // A node that no longer runs our DaemonSets gets no successor.
            let is_served = host
                .residents
                .iter()
                .any(|it| it.belongs_to_node() && it.meta.key.namespace == self.revision.namespace);
            lost += usize::from(match self.daemon_on(host) {
                Some(pod) if self.is_current(pod) && pod.is_ready => return usize::MAX,
                // One that runs and reports a fault of its node says nothing against its revision.
                Some(pod) if self.is_current(pod) => {
                    host.fabric.as_ref().is_none_or(|it| it.imex.state != ImexState::Failed)
                }
                Some(pod) => host.is_upgrading || pod.meta.is_deleting,
                None => is_served,
            });
        }
        CANARIES.saturating_sub(lost)
    }
}

fn revision_of(pod: &Pod) -> Option<&str> {
    pod.shape.labels.get(label::OUTDATED).or(pod.shape.labels.get(REVISION_LABEL))
}

/// The shared IMEX runs on idle nodes too.
fn serves_one_domain(imex: &ImexStatus) -> bool {
    imex.state == ImexState::Ready && imex.domain != SHARED_DOMAIN
}

/// A node that has left, or gone over to its host's IMEX, gets no successor to wait for.
fn needs_no_daemon(host: &Host) -> bool {
    let is_host_managed = host.fabric.as_ref().is_some_and(|it| it.imex.host_managed);
    host.node.is_none() || (is_host_managed && !host.residents.iter().any(|pod| pod.is_daemon()))
}

impl<'a> Round<'a> {
    /// Returns the cliques that must wait for a canary.
    pub fn replace_daemons(&mut self, cliques: &BTreeSet<String>, hosts: &BTreeSet<String>) -> Vec<String> {
        let cluster = self.cluster;
        for ledger in cliques.iter().filter_map(|clique| cluster.ledger(clique)) {
            let upgrades = ledger.spec.upgrading.iter();
            for upgrade in upgrades.filter(|it| cluster.hosts.get(&it.node).is_none_or(needs_no_daemon)) {
                self.draft(ledger).upgrading.retain(|other| other != upgrade);
            }
        }
        let Some(revision) = cluster.daemon_revision() else { return Vec::new() };
        let mut rollout = Rollout { cluster, revision, allowance: None, is_held_back: false };
        let mut postponed = Vec::new();
        for ledger in cliques.iter().filter_map(|clique| cluster.ledger(clique)) {
            self.finish_upgrades(&rollout, ledger);
            self.begin_upgrades(&mut rollout, ledger);
            postponed.extend(std::mem::take(&mut rollout.is_held_back).then(|| ledger.meta.key.name.clone()));
        }
        for host in hosts.iter().filter_map(|name| cluster.hosts.get(name)) {
            let Some(pod) = rollout.daemon_on(host).filter(|pod| !pod.meta.is_deleting) else { continue };
            if pod.is_down && !rollout.is_current(pod) {
                // It has no IMEX to lose, and a Pod that holds its node would wait for it for ever.
                self.plan.writes.push(writes::delete("delete the daemon", Kind::Pod, &pod.meta));
            } else if let Some(write) = rollout.settle(host, pod) {
                self.plan.writes.push(write);
            } else if host.is_off_fabric() {
                self.plan.writes.extend(rollout.take(host).map(writes::evict));
            }
        }
        postponed
    }

    fn finish_upgrades(&mut self, rollout: &Rollout<'a>, ledger: &'a Ledger) {
        for upgrade in &ledger.spec.upgrading {
            let host = self.cluster.hosts.get(&upgrade.node).filter(|host| !needs_no_daemon(host));
            let pod = host.and_then(|host| rollout.daemon_on(host));
            // Only a successor proves that the old Pod has gone. A snapshot without it may just be older.
            let is_replaced = pod.is_some_and(|pod| {
                pod.meta.uid != upgrade.pod_uid && pod.meta.version > upgrade.pod_version.parse().unwrap_or(0)
            });
            if is_replaced {
                self.draft(ledger).upgrading.retain(|other| other != upgrade);
            } else if let Some(pod) =
                pod.filter(|pod| pod.meta.uid == upgrade.pod_uid && !pod.meta.is_deleting)
            {
                self.plan.writes.push(writes::evict(pod));
            }
        }
    }

    fn begin_upgrades(&mut self, rollout: &mut Rollout<'a>, ledger: &'a Ledger) {
        let clique = &ledger.meta.key.name;
        for host in self.cluster.hosts.in_clique(clique).filter(|host| !host.is_upgrading) {
            let is_free = host.holders.iter().all(|holder| holder.clique == *clique)
                && self.draft(ledger).holder(&host.name).is_none();
            if let Some(pod) = is_free.then(|| rollout.take(host)).flatten() {
                let (pod_uid, pod_version) = (pod.meta.uid.clone(), pod.meta.version.to_string());
                self.draft(ledger).upgrading.push(DaemonUpgrade {
                    node: host.name.clone(),
                    pod_uid,
                    pod_version,
                });
                self.marks.insert(host.id, Mark { uid: "", purpose: Purpose::Awaited });
            }
        }
    }
}
