//! Required Pod affinity and anti-affinity, as kube-scheduler checks them.

use std::collections::{HashMap, HashSet};

use crate::model::{Pod, PodRequirements, Term};
use crate::snapshot::{NodeInfo, Snapshot};

/// Pods by topology key, then by that label's value on their node.
type ByTopology<'a> = HashMap<&'a str, HashMap<&'a str, Vec<&'a Pod>>>;

/// The Pods on nodes that one Pod must stay away from, and those that it must be near.
#[derive(Default)]
pub(super) struct PodAffinity<'a> {
    repelling: ByTopology<'a>,
    attracting: ByTopology<'a>,
}

impl<'a> PodAffinity<'a> {
    pub fn of(own: &PodRequirements, snapshot: &'a Snapshot) -> Self {
        let mut affinity = Self::default();
        let note = |found: &mut ByTopology<'a>, term: &Term, pod: &'a Pod, node: &'a NodeInfo| {
            if let Some((key, value)) =
                node.object.as_ref().and_then(|it| it.labels.get_key_value(&term.topology_key))
            {
                found.entry(key).or_default().entry(value).or_default().push(pod);
            }
        };
        for pod in snapshot.repellers() {
            let Some(node) = pod.node().and_then(|node| snapshot.nodes.get(node)) else { continue };
            let terms = pod.requirements.anti_affinity.iter().filter(|term| term.selects(own));
            terms.for_each(|term| note(&mut affinity.repelling, term, pod, node));
        }
        if own.anti_affinity.is_empty() && own.affinity.is_empty() {
            return affinity;
        }
        for (node, pod) in snapshot.nodes.all().flat_map(|node| node.pods.iter().map(move |pod| (node, pod)))
        {
            let terms = own.anti_affinity.iter().filter(|term| term.selects(&pod.requirements));
            terms.for_each(|term| note(&mut affinity.repelling, term, pod, node));
            if is_drawn_to(own, &pod.requirements) {
                own.affinity.iter().for_each(|term| note(&mut affinity.attracting, term, pod, node));
            }
        }
        affinity
    }

    /// Enough to tell whether two Pods are kept from the same places.
    pub fn repelled_from(&self) -> HashSet<(&str, &str)> {
        self.repelling
            .iter()
            .flat_map(|(key, values)| values.keys().map(move |value| (*key, *value)))
            .collect()
    }

    /// Whether anti-affinity keeps the Pod off a node. `planned` are Pods that are not on their node yet.
    pub fn repels<'p>(
        &self,
        own: &PodRequirements,
        node: &NodeInfo,
        stays: impl Fn(&Pod) -> bool,
        mut planned: impl Iterator<Item = (&'p NodeInfo, &'p PodRequirements)>,
    ) -> bool {
        let repels = |one: &PodRequirements, other: &PodRequirements, at: &NodeInfo| {
            one.anti_affinity.iter().any(|term| is_near(node, at, &term.topology_key) && term.selects(other))
        };
        self.repelling.keys().any(|key| has_near(&self.repelling, node, key, &stays))
            || planned.any(|(at, other)| repels(own, other, at) || repels(other, own, at))
    }

    /// Whether the node is near enough to the Pods that it is drawn to.
    pub fn attracts<'p>(
        &self,
        own: &PodRequirements,
        node: &NodeInfo,
        stays: impl Fn(&Pod) -> bool,
        planned: impl Iterator<Item = (&'p NodeInfo, &'p PodRequirements)> + Clone,
    ) -> bool {
        if own.affinity.is_empty() {
            return true;
        }
        let attracting = planned.filter(|(_, other)| is_drawn_to(own, other)).map(|(at, _)| at);
        let mut keys = own.affinity.iter().map(|term| term.topology_key.as_str());
        if keys.clone().all(|key| {
            has_near(&self.attracting, node, key, &stays)
                || attracting.clone().any(|at| is_near(node, at, key))
        }) {
            return true;
        }
        // The first of a set of Pods that are drawn to each other may go wherever the keys exist.
        let mut existing = self.attracting.values().flat_map(HashMap::values).flatten();
        let is_first = !existing.any(|pod| stays(pod)) && attracting.count() == 0;
        is_first && is_drawn_to(own, own) && keys.all(|key| node.label(key).is_some())
    }
}

pub(super) fn is_drawn_to(own: &PodRequirements, other: &PodRequirements) -> bool {
    own.affinity.iter().all(|term| term.selects(other))
}

fn is_near(node: &NodeInfo, other: &NodeInfo, key: &str) -> bool {
    node.label(key).is_some_and(|value| other.label(key) == Some(value))
}

fn has_near(found: &ByTopology, node: &NodeInfo, key: &str, stays: impl Fn(&Pod) -> bool) -> bool {
    let pods = node.label(key).and_then(|value| found.get(key)?.get(value));
    pods.is_some_and(|pods| pods.iter().any(|pod| stays(pod)))
}
