//! What Pods ask for, with the GPUs that their claims name.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{NodeInfo, Snapshot};
use crate::model::{ClaimSource, Demand, Key, Pod, PodRequirements};

impl Snapshot {
    /// Of one Pod, with the claims that `counts` picks.
    pub(crate) fn demand_of(&self, pod: &PodRequirements, counts: impl Fn(&ClaimSource) -> bool) -> Demand {
        let mut demand = pod.demand.clone();
        for (_, source) in pod.claims.iter().filter(|(_, source)| counts(source)) {
            demand.add_claimed_gpus(self.claimed_gpus(pod, source));
        }
        demand
    }

    /// Adds what the claims of some Pods take of a node. One that they share counts once.
    pub(crate) fn add_claims<'p>(
        &self,
        used: &mut Cow<Demand>,
        node: &NodeInfo,
        pods: impl Iterator<Item = &'p PodRequirements>,
    ) {
        if node.dra_gpus == 0 {
            return;
        }
        let mut named = HashSet::new();
        for (pod, (_, source)) in pods.flat_map(|pod| pod.claims.iter().map(move |claim| (pod, claim))) {
            if !matches!(source, ClaimSource::Named(name) if !named.insert((&pod.namespace, name))) {
                used.to_mut().add_claimed_gpus(self.claimed_gpus(pod, source));
            }
        }
    }

    /// Of some Pods on a node.
    pub(crate) fn demand_on<'p>(
        &self,
        node: &NodeInfo,
        pods: impl Iterator<Item = &'p PodRequirements> + Clone,
    ) -> Demand {
        let mut used = Cow::Owned(Demand::sum(pods.clone().map(|pod| &pod.demand)));
        self.add_claims(&mut used, node, pods);
        used.into_owned()
    }

    pub(crate) fn free_gpus(&self, node: &NodeInfo) -> i64 {
        let mut used = Cow::Borrowed(&node.requested);
        self.add_claims(&mut used, node, node.pods().map(|pod| &*pod.requirements));
        node.supply().map_or(0, |supply| supply.free_gpus(&used))
    }

    /// On its node.
    pub(crate) fn gpus_held_by(&self, pod: &Pod) -> i64 {
        let supply = pod.node().and_then(|name| self.nodes.get(name)?.supply());
        supply.map_or(0, |supply| supply.gpus_of(&self.demand_of(&pod.requirements, |_| true)))
    }

    /// For a Pod with a channel. A launcher has no GPU and no tie to a clique, and runs wherever its scheduler puts it.
    pub(crate) fn is_launcher(&self, pod: &PodRequirements) -> bool {
        let has_no_gpu = |(_, source): &(_, ClaimSource)| {
            self.wants(&pod.namespace, source).is_some_and(|it| it.gpus == 0)
        };
        !pod.demand.has_any_kind_of_gpu()
            && pod.clique_terms().next().is_none()
            && (pod.claims.len() <= 1 || pod.claims.iter().all(has_no_gpu))
    }

    /// The fewest GPUs that a claim from this template takes.
    pub fn gpus_of_template(&self, template: &Key) -> i64 {
        let mut demand = Demand::default();
        demand.add_claimed_gpus(self.template(template).map_or(0, |it| it.wants.gpus));
        demand.least_gpus()
    }

    fn claimed_gpus(&self, pod: &PodRequirements, source: &ClaimSource) -> i64 {
        self.wants(&pod.namespace, source).map_or(0, |wants| wants.gpus)
    }
}
