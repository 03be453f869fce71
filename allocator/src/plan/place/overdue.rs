//! Nodes and channels that should have come free must not keep those that wait with them idle for ever.

use std::time::Duration;

use cliquet_api::resources::{LedgerDomain, LedgerMember};

use super::SETTLE;
use crate::cluster::Host;
use crate::model::Pod;
use crate::plan::group::{Group, Shunned};
use crate::plan::round::Round;
use crate::plan::timers::Timers;

/// How long after a Pod should have ended, or a node have been let go, that is no longer expected.
const STUCK_AFTER: Duration = Duration::from_secs(60);

fn is_late<'p>(timers: &mut Timers, pods: impl IntoIterator<Item = &'p Pod>) -> bool {
    pods.into_iter().filter_map(|pod| pod.ends_by).any(|deadline| timers.has_passed(deadline + STUCK_AFTER))
}

impl<'a> Round<'a> {
    pub(super) fn forget_what_came_free(&self, group: &mut Group) {
        let is_still_stuck =
            |host: &Host| host.has_terminating || host.holders.iter().any(|holder| holder.is_leaving);
        group.memory.shunned.retain(|node, (why, _)| {
            *why != Shunned::Stuck || self.cluster.hosts.get(node).is_some_and(is_still_stuck)
        });
        group.memory.stuck_channels.retain(|(clique, uid)| {
            self.cluster
                .ledger(clique)
                .and_then(|it| it.spec.domain(uid))
                .is_some_and(|it| self.is_ending(it))
        });
    }

    /// For a host that the group waits for.
    pub(super) fn give_up_if_overdue(&self, group: &mut Group, host: &Host) {
        let is_anothers = host.rivals(group.uid()).next().is_some();
        let lacks_channel = !self.has_channel_for(host, group.uid(), |_| false);
        let memory = &mut group.memory;
        let mut has_given_up = match host.has_terminating {
            true => is_late(&mut memory.timers, host.residents.iter().map(|pod| &**pod)),
            false => is_anothers && memory.timers.has_held(&format!("awaiting {}", host.name), STUCK_AFTER),
        };
        if has_given_up {
            memory.shun(host, Shunned::Stuck, self.now);
        }
        let entries = host.shared.iter().filter(|_| lacks_channel).flat_map(|ledger| &ledger.spec.domains);
        for entry in entries.filter(|entry| self.is_ending(entry)) {
            let pods: Vec<_> = entry.members.iter().flat_map(|member| self.pods_of(entry, member)).collect();
            let is_stuck = match pods.is_empty() {
                true => {
                    memory.timers.has_held(&format!("awaiting the channel of {}", entry.uid), STUCK_AFTER)
                }
                false => is_late(&mut memory.timers, pods),
            };
            has_given_up |=
                is_stuck && memory.stuck_channels.insert((host.clique().to_owned(), entry.uid.clone()));
        }
        if has_given_up {
            // Nothing in the cluster will change to bring the next plan about.
            memory.timers.has_passed(self.now + SETTLE);
        }
    }

    /// Whether each of a domain's nodes in a clique is up, and is letting go or has only terminating Pods of it.
    pub(in crate::plan) fn is_ending(&self, entry: &LedgerDomain) -> bool {
        entry.members.iter().all(|member| {
            let mut pods = self.pods_of(entry, member).peekable();
            let is_emptying = pods.peek().is_some() && pods.all(|pod| pod.meta.is_deleting);
            (member.leaving.is_some() || is_emptying)
                && self.cluster.hosts.get(&member.node).is_some_and(Host::is_up)
        })
    }

    fn pods_of(&self, entry: &LedgerDomain, member: &LedgerMember) -> impl Iterator<Item = &'a Pod> {
        let residents = self.cluster.hosts.get(&member.node).into_iter().flat_map(|host| &host.residents);
        residents.map(|pod| &**pod).filter(|pod| {
            self.cluster
                .domain_key_of(pod)
                .is_some_and(|key| (&key.namespace, &key.name) == (&entry.namespace, &entry.name))
        })
    }
}
