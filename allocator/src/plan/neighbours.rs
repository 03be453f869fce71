//! Required Pod affinity and anti-affinity, as kube-scheduler checks them.

use std::collections::HashMap;

use crate::cluster::{Cluster, Host};
use crate::model::{Pod, Shape, Term};

/// Pods by topology key, then by that label's value on their node.
type ByTopology<'a> = HashMap<&'a str, HashMap<&'a str, Vec<&'a Pod>>>;

/// The Pods on nodes that one shape must stay away from, and those that it must be near.
#[derive(Default)]
pub(super) struct Neighbours<'a> {
    enemies: ByTopology<'a>,
    friends: ByTopology<'a>,
}

impl<'a> Neighbours<'a> {
    pub fn of(shape: &Shape, cluster: &'a Cluster) -> Self {
        let mut neighbours = Self::default();
        let note = |found: &mut ByTopology<'a>, term: &Term, pod: &'a Pod, host: &'a Host| {
            if let Some((key, value)) =
                host.node.as_ref().and_then(|node| node.labels.get_key_value(&term.topology_key))
            {
                found.entry(key).or_default().entry(value).or_default().push(pod);
            }
        };
        for pod in cluster.repellers() {
            let Some(host) = pod.node().and_then(|node| cluster.hosts.get(node)) else { continue };
            let terms = pod.shape.apart.iter().filter(|term| term.selects(shape));
            terms.for_each(|term| note(&mut neighbours.enemies, term, pod, host));
        }
        if shape.apart.is_empty() && shape.together.is_empty() {
            return neighbours;
        }
        for (host, pod) in
            cluster.hosts.all().flat_map(|host| host.residents.iter().map(move |pod| (host, pod)))
        {
            let terms = shape.apart.iter().filter(|term| term.selects(&pod.shape));
            terms.for_each(|term| note(&mut neighbours.enemies, term, pod, host));
            if is_friend(shape, &pod.shape) {
                shape.together.iter().for_each(|term| note(&mut neighbours.friends, term, pod, host));
            }
        }
        neighbours
    }

    /// Whether the shape may go on a host. `planned` are Pods that are not residents yet.
    pub fn allow<'p>(
        &self,
        shape: &Shape,
        host: &Host,
        stays: impl Fn(&Pod) -> bool,
        planned: impl Iterator<Item = (&'p Host, &'p Shape)> + Clone,
    ) -> bool {
        let is_near =
            |other: &Host, key: &str| host.label(key).is_some_and(|value| other.label(key) == Some(value));
        let has_near = |found: &ByTopology, key: &str| {
            let pods = host.label(key).and_then(|value| found.get(key)?.get(value));
            pods.is_some_and(|pods| pods.iter().any(|pod| stays(pod)))
        };
        let repels = |own: &Shape, other: &Shape, at: &Host| {
            own.apart.iter().any(|term| is_near(at, &term.topology_key) && term.selects(other))
        };
        if self.enemies.keys().any(|key| has_near(&self.enemies, key))
            || planned.clone().any(|(at, other)| repels(shape, other, at) || repels(other, shape, at))
        {
            return false;
        }
        if shape.together.is_empty() {
            return true;
        }
        let friends = planned.filter(|(_, other)| is_friend(shape, other)).map(|(at, _)| at);
        let mut keys = shape.together.iter().map(|term| term.topology_key.as_str());
        if keys.clone().all(|key| has_near(&self.friends, key) || friends.clone().any(|at| is_near(at, key)))
        {
            return true;
        }
        // The first of a set of Pods that are drawn to each other may go wherever the keys exist.
        let mut existing = self.friends.values().flat_map(HashMap::values).flatten();
        let is_first = !existing.any(|pod| stays(pod)) && friends.count() == 0;
        is_first && is_friend(shape, shape) && keys.all(|key| host.label(key).is_some())
    }
}

fn is_friend(shape: &Shape, other: &Shape) -> bool {
    shape.together.iter().all(|term| term.selects(other))
}
