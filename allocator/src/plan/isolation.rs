//! The two policies that an isolation is: who is in an IMEX domain, and which channel a ComputeDomain gets.

use std::collections::BTreeSet;

use cliquet_api::claims::ALL_IS_REFUSED;
use cliquet_api::resources::{
    AllocationMode, CliqueSpec, Isolation, LedgerDomain, LedgerMember, SHARED_DOMAIN,
};

use super::group::Group;
use super::ledgers::new_member;
use super::notices::{Obstacle, counted};
use super::round::Round;
use crate::cluster::{Cluster, Host};
use crate::model::{Domain, Ledger};

/// In the shared IMEX domain, any Pod on such a node could use the channels of the whole clique.
fn is_exposed(host: &Host) -> bool {
    host.fabric.as_ref().is_some_and(|status| status.channel_leak.is_some())
}

fn join_shared(cluster: &Cluster, shared: &mut LedgerDomain, host: &Host) {
    let can_join = host.fabric.as_ref().is_some_and(|it| it.has_daemon())
        && host.nvidia_domain().is_none()
        && (!is_exposed(host)
            || host
                .residents
                .iter()
                .any(|pod| pod.started.is_some() && cluster.domain_key_of(pod).is_some()));
    if can_join && shared.member(&host.name).is_none() {
        shared.members.extend(new_member(cluster, shared, host).ok());
    }
}

impl<'a> Round<'a> {
    /// An IMEX domain with no members yet.
    fn imex_domain(&self, clique: &str, uid: &str) -> LedgerDomain {
        let nodes = self.cluster.hosts.in_clique(clique).count().try_into().unwrap_or(u32::MAX);
        LedgerDomain {
            uid: uid.to_owned(),
            slots: self.settings.nodes_per_clique.max(nodes),
            authority: self.settings.imex_mutual_tls.then(Default::default),
            ..LedgerDomain::default()
        }
    }

    /// Gives an empty clique the isolation that is asked for, and the shared IMEX domain its nodes.
    pub fn keep_isolation(&mut self, ledger: &'a Ledger) {
        let (clique, cluster) = (&ledger.meta.key.name, self.cluster);
        let (fresh, hosts) = (self.imex_domain(clique, SHARED_DOMAIN), || cluster.hosts.in_clique(clique));
        if self.draft(ledger).domains.is_empty() {
            // Jobs that a lost ledger does not list yet keep the isolation that they run under.
            let running = hosts().find_map(|host| self.isolation_in_use(host));
            let (wanted, draft) = (running.unwrap_or(self.settings.isolation), self.draft(ledger));
            // The node list and TLS cannot change under a job either.
            let is_fit = |it: &LedgerDomain| {
                it.slots >= fresh.slots && it.authority.is_some() == fresh.authority.is_some()
            };
            let kept = draft.shared.take().filter(|it| running.is_some() || is_fit(it));
            draft.shared = (wanted == Isolation::Channel).then(|| kept.unwrap_or(fresh));
        }
        let CliqueSpec { shared: Some(shared), domains, .. } = self.draft(ledger) else { return };
        for host in hosts() {
            let Some(status) = &host.fabric else { continue };
            let is_in_use = domains.iter().any(|domain| domain.member(&host.name).is_some())
                || !status.channels.is_empty()
                || !status.unlisted.is_empty();
            if (host.awaits_maintenance() || is_exposed(host)) && !is_in_use {
                shared.members.retain(|member| member.node != host.name);
            } else {
                // A node for which no slot is left shows as sick.
                join_shared(cluster, shared, host);
            }
        }
    }

    fn isolation_in_use(&self, host: &Host) -> Option<Isolation> {
        let status = host.fabric.as_ref()?;
        let mut started = host.residents.iter().filter(|pod| pod.started.is_some());
        let has_job =
            !status.imex.domain.is_empty() && started.any(|pod| self.cluster.domain_key_of(pod).is_some());
        let is_shared = !status.channels.is_empty() || status.imex.domain == SHARED_DOMAIN;
        (has_job || !status.channels.is_empty() || !status.unlisted.is_empty()).then_some(if is_shared {
            Isolation::Channel
        } else {
            Isolation::Domain
        })
    }

    /// A domain's entry in a clique, with no members yet.
    pub fn new_entry(
        &self,
        draft: &CliqueSpec,
        host: &Host,
        domain: &Domain,
    ) -> Result<LedgerDomain, Obstacle> {
        let (clique, uid, key) = (host.clique(), &domain.meta.uid, domain.meta.key.clone());
        let own = LedgerDomain { namespace: key.namespace, name: key.name, ..self.imex_domain(clique, uid) };
        let Some(shared) = &draft.shared else { return Ok(own) };
        if domain.spec.channel.allocation_mode == AllocationMode::All {
            return Err(Obstacle::new("AllChannels", ALL_IS_REFUSED));
        }
        // Prepared claims keep their channels even if the ledger was lost.
        let prepared =
            self.cluster.hosts.in_clique(clique).flat_map(|host| &host.fabric).flat_map(|it| &it.channels);
        let (held, others): (Vec<_>, Vec<_>) = prepared.partition(|(holder, _)| *holder == uid);
        let listed = draft.domains.iter().map(|entry| entry.channel);
        let taken: BTreeSet<_> = listed.chain(others.into_iter().map(|(_, channel)| *channel)).collect();
        let mut channels = held.into_iter().map(|(_, channel)| *channel).chain(1..host.channel_count());
        let channel = channels.find(|it| !taken.contains(it)).ok_or_else(|| self.no_channel(clique))?;
        Ok(LedgerDomain { channel, slots: shared.slots, authority: None, ..own })
    }

    /// A node's entry in a domain: a slot of its own, or the one that it has in the shared IMEX domain.
    pub fn seat_in(
        &self,
        shared: Option<&mut LedgerDomain>,
        entry: &LedgerDomain,
        host: &Host,
    ) -> Result<LedgerMember, Obstacle> {
        let Some(shared) = shared else { return new_member(self.cluster, entry, host) };
        if entry.channel >= host.channel_count() {
            return Err(self.no_channel(host.clique()));
        }
        let message = || {
            format!(
                "its node {} has no slot in the shared IMEX domain of clique {}",
                host.name,
                host.clique()
            )
        };
        // A Pod that tolerates a cordon brings IMEX back.
        join_shared(self.cluster, shared, host);
        let member = shared.member(&host.name).ok_or_else(|| Obstacle::new("NoSlot", message()))?;
        Ok(LedgerMember { identity: None, ..member.clone() })
    }

    fn channel_count(&self, clique: &str) -> u32 {
        self.cluster.hosts.in_clique(clique).map(Host::channel_count).min().unwrap_or_default()
    }

    pub fn no_channel(&self, clique: &str) -> Obstacle {
        let count = counted(self.channel_count(clique).saturating_sub(1), "IMEX channel");
        Obstacle::new(
            "NoChannel",
            format!("clique {clique} has {count} to give, and other domains hold them all"),
        )
    }

    /// Whether a host's clique has a channel for this domain, once the domains that `is_gone` picks have left.
    pub fn has_channel_for(&self, host: &Host, uid: &str, is_gone: impl Fn(&LedgerDomain) -> bool) -> bool {
        let Some(stored) = &host.shared else { return true };
        let entries = &self.tidied.get(host.clique()).unwrap_or(&stored.spec).domains;
        match entries.iter().find(|entry| entry.uid == uid) {
            Some(own) => own.channel < host.channel_count(),
            // A new domain gets the lowest that is free.
            None => entries.len() + 1 < host.channel_count() as usize || entries.iter().any(is_gone),
        }
    }

    /// Closes a shared node to further domains while this one's Pods are on their way to it.
    ///
    /// Their room shows nowhere else, and so would be lost to a group in a later plan or of another leader.
    pub fn note_expected(&mut self, group: &mut Group<'a>) {
        let hosts = &self.cluster.hosts;
        let is_expected = |node: &str| {
            hosts.get(node).is_some_and(|host| group.expected.contains(&host.id))
                || group
                    .anchors
                    .iter()
                    .any(|it| it.node == node && it.pod.node().is_none() && !it.pod.meta.is_deleting)
        };
        for clique in self.cliques_of(group) {
            let shared = self.ledgers.get_mut(clique).filter(|draft| draft.shared.is_some());
            let entries =
                shared.into_iter().flat_map(|draft| &mut draft.domains).filter(|it| it.uid == group.uid());
            for member in entries.flat_map(|entry| &mut entry.members) {
                member.expecting = member.leaving.is_none() && is_expected(&member.node);
            }
        }
        group.memory.keeps_room = group.keeps_room;
    }
}
