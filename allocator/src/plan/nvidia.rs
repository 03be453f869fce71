//! Living beside what NVIDIA's driver started, and clearing it away once it is unused.

use std::collections::BTreeSet;

use cliquet_api::names::{NVIDIA_DAEMON_CLASS, label};
use cliquet_api::resources::{DomainNode, Readiness};

use super::group::Group;
use super::notices::{Obstacle, listed};
use super::round::Round;
use super::{Topic, writes};
use crate::cluster::Host;
use crate::model::{Domain, Key, Kind};

/// The reason of a Pod that would need both kinds of daemon.
pub(super) const MIGRATING: &str = "Migrating";

impl<'a> Round<'a> {
    /// Only explains. NVIDIA's controller acts on every ComputeDomain, and would undo what we write.
    pub fn stand_aside(&mut self, domains: &BTreeSet<Key>, hosts: &BTreeSet<String>) {
        let message = format!(
            "Cliquet does nothing while NVIDIA's ComputeDomain driver is on, as the DeviceClass {NVIDIA_DAEMON_CLASS} shows; \
            set resources.computeDomains.enabled=false in NVIDIA's chart"
        );
        let (cluster, rival) = (self.cluster, Obstacle::new("RivalDriver", message));
        let held = domains.iter().flat_map(|key| cluster.members(key)).filter(|pod| pod.is_pending);
        self.plan.notices.extend(held.map(|pod| rival.about(Kind::Pod, &pod.meta, Topic::Waiting)));
        let served =
            hosts.iter().filter_map(|name| cluster.hosts.get(name)).filter(|host| host.fabric.is_some());
        let nodes = served.filter_map(|host| host.node.as_ref());
        self.plan.notices.extend(nodes.map(|node| rival.about(Kind::Node, &node.meta, Topic::Fault)));
    }

    /// Why a domain cannot have this node yet. NVIDIA's IMEX and ours have different node lists, and never connect.
    pub fn migration_obstacle(&self, domain: &Domain, host: &Host) -> Option<Obstacle> {
        let mut own = self.cluster.nvidia_hosts(&domain.meta.uid).map(|host| &host.name).peekable();
        if own.peek().is_some() {
            let message = format!(
                "its ComputeDomain still runs on NVIDIA's daemons, on {}, and no new Pod can join those; \
                it starts once the Pods there have ended, so restart them together",
                listed(own)
            );
            return Some(Obstacle::new(MIGRATING, message));
        }
        host.nvidia_domain()
            .map(|_| Obstacle::new("NodeTaken", format!("its node {} is left to NVIDIA's daemon", host.name)))
    }

    /// Whether NVIDIA's label can go, and with it the daemon. The plugin and the Pods must both say so.
    pub fn has_nvidia_job_ended(&self, host: &Host) -> bool {
        let (Some(uid), Some(status)) = (host.label(label::DOMAIN_UID), &host.fabric) else { return false };
        let domain = self.cluster.domain_by_uid(uid).map(|domain| &domain.meta.key);
        let mut started = host.residents.iter().filter(|pod| pod.started.is_some());
        status.prepare_error.is_empty()
            && status.inherited.as_ref().is_none_or(|it| !it.in_use)
            && !started.any(|pod| domain.is_some() && self.cluster.domain_key_of(pod) == domain)
    }

    pub fn remove_leftovers(&mut self, domain_uids: &BTreeSet<String>) {
        let cluster = self.cluster;
        let unused = domain_uids.iter().filter(|uid| cluster.nvidia_hosts(uid).next().is_none());
        for leftover in unused.flat_map(|uid| cluster.leftovers_of(uid)) {
            self.plan.writes.extend(match leftover.meta.is_deleting {
                true => writes::drop_finalizer(leftover.kind, &leftover.meta, &leftover.finalizers),
                false => {
                    Some(writes::delete("delete what NVIDIA's driver left", leftover.kind, &leftover.meta))
                }
            });
        }
    }

    /// The entries of the status for nodes that NVIDIA's daemons serve, kept as true as its Pods tell.
    pub fn nvidia_nodes(&self, group: &Group, domain: &Domain) -> Vec<DomainNode> {
        let stored = || domain.status.iter().flat_map(|status| &status.nodes);
        let entries = self.cluster.nvidia_hosts(group.uid()).filter_map(|host| {
            let mut daemons = host
                .residents
                .iter()
                .filter(|pod| pod.shape.labels.get(label::DOMAIN_UID) == Some(&domain.meta.uid));
            let status = if daemons.any(|pod| pod.is_ready) { Readiness::Ready } else { Readiness::NotReady };
            Some(DomainNode { status, ..stored().find(|node| node.name == host.name)?.clone() })
        });
        entries.collect()
    }
}
