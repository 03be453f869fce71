//! Keeps the annotated Pods that a scheduler places in one clique. It goes by a label, and that can be wrong.

use std::collections::BTreeMap;

use super::group::{Anchor, Chooser, Group};
use super::notices::{Obstacle, listed};
use super::round::Round;
use crate::cluster::Host;
use crate::model::Domain;

pub(super) const SECOND_CLIQUE: &str = "SecondClique";

/// A hand-written domain, and the Pods of a DaemonSet, may span cliques.
pub(super) fn is_confined(domain: &Domain, anchor: &Anchor) -> bool {
    domain.is_ours && anchor.chooser == Chooser::Scheduler && !anchor.pod.belongs_to_node()
}

impl<'a> Round<'a> {
    /// Whether such a Pod would be the group's first in the clique of this host, or why it may not start there.
    pub fn admit_to_clique(&self, group: &Group<'a>, domain: &Domain, host: &Host) -> Result<bool, Obstacle> {
        let mut others = Vec::new();
        for ledger in self.cluster.ledgers_of(&group.key) {
            let Some(entry) = ledger.spec.domain(&domain.meta.uid) else { continue };
            let clique = ledger.meta.key.name.as_str();
            if clique == host.clique() && entry.active().next().is_some() {
                return Ok(false);
            }
            // A dead node may never let go.
            let is_there = |node: &str| {
                self.cluster.hosts.get(node).is_some_and(Host::is_up)
                    || group.anchors.iter().any(|it| it.node == node && !it.pod.meta.is_deleting)
            };
            if clique != host.clique() && entry.members.iter().any(|member| is_there(&member.node)) {
                others.push(clique);
            }
        }
        let counts = self.confined_by_clique(group, domain, |_| true);
        let chosen =
            domain.choice.as_ref().map(|(clique, _)| clique.as_str()).filter(|it| counts.contains_key(it));
        let fullest = counts.iter().max_by_key(|(_, count)| **count).map(|(clique, _)| *clique);
        match others.first().copied().or(chosen).or(fullest).filter(|home| *home != host.clique()) {
            Some(home) => {
                let message =
                    format!("its node {} is in clique {}, and its group in {home}", host.name, host.clique());
                Err(Obstacle::new(SECOND_CLIQUE, message))
            }
            None => Ok(true),
        }
    }

    /// For a group that runs in several all the same.
    pub fn split(&self, group: &Group<'a>, domain: &Domain) -> Option<Obstacle> {
        let cliques = self.confined_by_clique(group, domain, |anchor| anchor.pod.started.is_some());
        (cliques.len() > 1).then(|| {
            let cliques = listed(cliques.keys());
            Obstacle::new(
                SECOND_CLIQUE,
                format!("its Pods run in the cliques {cliques}, with no NVLink between them"),
            )
        })
    }

    fn confined_by_clique(
        &self,
        group: &Group<'a>,
        domain: &Domain,
        keep: impl Fn(&Anchor) -> bool,
    ) -> BTreeMap<&'a str, usize> {
        let live =
            group.anchors.iter().filter(|it| is_confined(domain, it) && !it.pod.meta.is_deleting && keep(it));
        let mut counts = BTreeMap::new();
        for host in live.filter_map(|anchor| self.cluster.hosts.get(anchor.node)) {
            *counts.entry(host.clique()).or_default() += 1;
        }
        counts.remove("");
        counts
    }
}
