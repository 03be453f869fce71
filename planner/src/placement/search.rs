//! Finding the clique for a set of Pods.

use std::cmp::Reverse;

use cliquet_api::names::label;

use super::packing::{Packing, nodes_in_order};
use super::request::{PodRequest, Seat};
use crate::capacity::When;
use crate::model::{Bulk, CliqueId, DomainUid};
use crate::snapshot::{NodeInfo, Snapshot};

/// Which of the cliques that fit to take.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Strategy {
    /// It leaves the large gaps for large groups.
    Tightest,
    /// It leaves room for Pods that nothing announced.
    Emptiest,
}

/// Some Pods that must all go into one clique.
pub(crate) struct Search<'t, 'a> {
    /// The Pods that have their nodes already.
    pub base: Packing<'t, 'a>,
    /// In packing order, and never empty.
    pub requests: Vec<&'t PodRequest<'a>>,
    /// The only clique allowed, if there is one.
    pub confined_to: Option<&'a CliqueId>,
    /// In order, the only cliques worth a look, if not all are.
    pub among: Option<&'t [&'a CliqueId]>,
    /// The clique to stay with if it fits.
    pub preferred: Option<&'a CliqueId>,
    pub strategy: Strategy,
}

/// A clique, and a node in it for each of a search's Pods.
pub(crate) struct Assignment<'t, 'a> {
    pub clique: &'a CliqueId,
    pub pods: Vec<Seat<'t, 'a>>,
}

impl Assignment<'_, '_> {
    fn is_sound(&self) -> bool {
        self.pods.iter().all(|(_, node)| !node.is_suspect)
    }
}

impl<'t, 'a> Search<'t, 'a> {
    pub fn snapshot(&self) -> &'a Snapshot {
        self.base.trial.capacity.snapshot
    }

    pub fn domain(&self) -> &'a DomainUid {
        self.base.trial.claimant.domain
    }

    pub fn pod_count(&self) -> usize {
        self.requests.iter().map(|request| request.count).sum()
    }

    pub fn cliques(&self) -> Box<dyn Iterator<Item = &'a CliqueId> + 't> {
        let all = &self.snapshot().nodes.cliques;
        match (self.confined_to, self.among) {
            (Some(only), _) => Box::new(all.contains_key(only).then_some(only).into_iter()),
            (None, Some(some)) => Box::new(some.iter().copied()),
            (None, None) => Box::new(all.keys()),
        }
    }

    /// The clique with the most nodes for the hardest Pod. If none has any, the first that it could ever use.
    pub fn roomiest(&self) -> Option<&'a CliqueId> {
        let rooms = self.cliques().map(|clique| (clique, self.room(clique, When::Now)));
        match rooms.min_by_key(|(_, room)| Reverse(*room))? {
            (first, 0) => self.cliques().find(|clique| self.room(clique, When::Ideally) > 0).or(Some(first)),
            (clique, _) => Some(clique),
        }
    }

    /// How many of a clique's nodes would take the hardest Pod.
    pub fn room(&self, clique: &CliqueId, when: When) -> usize {
        let nodes = self.snapshot().nodes.in_clique(clique);
        nodes.filter(|node| self.base.check(self.requests[0], node, when).is_ok()).count()
    }

    /// Whether their rules among Pods go by the clique label, which a node lacks for as long as it is sick.
    pub fn rests_on_missing_label(&self) -> bool {
        let mut nodes = self.cliques().flat_map(|clique| self.snapshot().nodes.in_clique(clique));
        self.requests
            .iter()
            .flat_map(|it| it.requirements.terms())
            .any(|term| term.topology_key == label::CLIQUE)
            && nodes.any(|node| node.label(label::CLIQUE).is_none())
    }

    /// What a clique's nodes have left for them together.
    pub fn free_in(&self, clique: &CliqueId, when: When) -> Bulk {
        Bulk::sum(
            self.snapshot()
                .nodes
                .in_clique(clique)
                .map(|node| self.base.trial.free_on(node, &self.base.pods, when)),
        )
    }

    /// The best clique that takes them all.
    pub fn best(&self, when: When) -> Option<Assignment<'t, 'a>> {
        let preferred = self.preferred.filter(|it| self.confined_to.is_none_or(|only| only == *it));
        preferred.and_then(|clique| self.within(clique, when)).or_else(|| {
            // Those that are given are mostly too full, which is the quickest to find out.
            let may_fit = |clique: &&CliqueId| {
                self.among.is_none()
                    || self.base.has_bulk(&self.requests, self.snapshot().nodes.in_clique(clique), when)
            };
            let mut others: Vec<_> =
                self.cliques().filter(may_fit).map(|clique| (clique, self.room(clique, when))).collect();
            let may_follow = self.requests.len() > 1 && !self.requests[0].requirements.affinity.is_empty();
            others.retain(|(_, room)| *room > 0 || may_follow);
            others.sort_by_key(
                |(_, room)| if self.strategy == Strategy::Tightest { *room } else { usize::MAX - room },
            );
            let mut fitting = others.into_iter().filter_map(|(clique, _)| self.within(clique, when));
            let first = fitting.next()?;
            Some(if first.is_sound() { first } else { fitting.find(Assignment::is_sound).unwrap_or(first) })
        })
    }

    /// Nodes for them all in this clique.
    pub fn within(&self, clique: &'a CliqueId, when: When) -> Option<Assignment<'t, 'a>> {
        self.base.has_bulk(&self.requests, self.snapshot().nodes.in_clique(clique), when).then_some(())?;
        let nodes = nodes_in_order(self.snapshot(), clique, self.domain());
        let mut all =
            self.base.with_all(&self.requests, &nodes, when).filter(|all| self.leaves_spares(all, &nodes))?;
        Some(Assignment { clique, pods: all.pods.split_off(self.base.pods.len()) })
    }

    fn leaves_spares(&self, packing: &Packing<'t, 'a>, nodes: &[&'a NodeInfo]) -> bool {
        let capacity = self.base.trial.capacity;
        let Some(wanted) = capacity.gang.spares_to_leave.filter(|count| *count > 0) else { return true };
        let is_lendable = |node: &NodeInfo| {
            let mut users = node.pods().filter(|pod| !pod.belongs_to_node());
            users.clone().next().is_some() && users.all(|pod| pod.priority < capacity.gang.priority)
        };
        let spares = nodes.iter().filter(|node| {
            let when = if is_lendable(node) && node.spare.is_none() { When::Emptied } else { When::Now };
            packing.pods.iter().all(|(_, taken)| taken.id != node.id)
                && self.base.check(self.requests[0], node, when).is_ok()
        });
        spares.count() >= wanted
    }

    /// Nodes for the Pods up to the first that finds none.
    pub(super) fn first_fit(&self, clique: &'a CliqueId, when: When) -> Assignment<'t, 'a> {
        let (mut packing, nodes) =
            (self.base.clone(), nodes_in_order(self.snapshot(), clique, self.domain()));
        let _ = self.requests.iter().all(|request| packing.first_fit(request, &nodes, when));
        Assignment { clique, pods: packing.pods.split_off(self.base.pods.len()) }
    }
}
