//! Choosing whom to evict. A gated Pod preempts nothing by itself, so this falls to us.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::fit::{Outlook, Packing, Victims};
use super::search::Search;
use crate::cluster::Cluster;
use crate::model::{Key, Pod};

/// Evictions that were decided. They are seen through, since a group that is half evicted helps no one.
#[derive(Debug)]
pub(super) struct Eviction {
    /// The Pods and their uids.
    pub pods: Vec<(Key, String)>,
    pub decided: Timestamp,
}

/// What is evicted as one: a whole group, or a Pod in none.
pub(super) struct Unit<'a> {
    pub name: &'a Key,
    pub domain: Option<&'a str>,
    pub pods: Vec<&'a Pod>,
}

impl Unit<'_> {
    pub fn gpus(&self) -> i64 {
        cost([self]).1
    }
}

pub(super) enum Preemption<'r, 'a> {
    Evict(Vec<Unit<'a>>, Packing<'r, 'a>),
    /// Only Pods that a disruption budget protects would make room.
    Protected,
    Useless,
}

/// The highest priority first, as kube-scheduler has it. Then GPUs, then Pods.
fn cost<'u, 'a: 'u>(units: impl IntoIterator<Item = &'u Unit<'a>>) -> (i32, i64, usize) {
    let pods = units.into_iter().flat_map(|unit| &unit.pods);
    pods.fold((i32::MIN, 0, 0), |(priority, gpus, count), pod| {
        (priority.max(pod.priority), gpus.saturating_add(pod.shape.request.gpus()), count + 1)
    })
}

pub(super) fn victims<'u, 'a: 'u>(units: impl IntoIterator<Item = &'u Unit<'a>>) -> Victims<'a> {
    units
        .into_iter()
        .flat_map(|unit| unit.pods.iter().map(|pod| pod.meta.uid.as_str()).chain(unit.domain))
        .collect()
}

/// How many disruption budgets cover these Pods, or `None` if evicting them all would break one.
fn budgets_spent<'u, 'a: 'u>(
    cluster: &Cluster,
    units: impl IntoIterator<Item = &'u Unit<'a>>,
) -> Option<usize> {
    let mut spent = HashMap::<_, usize>::new();
    for pod in units.into_iter().flat_map(|unit| &unit.pods).filter(|pod| !pod.is_pending) {
        let budgets = cluster.budgets_in(&pod.meta.key.namespace).into_iter().enumerate();
        let covering: Vec<_> =
            budgets.filter(|(_, budget)| budget.selector.matches(&pod.shape.labels)).collect();
        for (position, budget) in &covering {
            let count = spent.entry((&pod.meta.key.namespace, *position)).or_default();
            *count += 1;
            // The Eviction API refuses a Pod that two budgets cover.
            if *count > budget.allowed || covering.len() > 1 {
                return None;
            }
        }
    }
    Some(spent.len())
}

impl<'r, 'a> Search<'r, 'a> {
    /// The cheapest victims in any one clique after whose eviction all the Pods fit.
    ///
    /// `doomed` are going anyway, and have spent their part of the budgets.
    pub fn preempt(&self, priority: i32, doomed: &[Unit<'a>]) -> Preemption<'r, 'a> {
        let (mut options, mut is_protected) = (Vec::new(), false);
        for clique in self.cliques() {
            let fits =
                |units: &[Unit<'a>]| self.whole(clique, Outlook::After(&victims(units.iter().chain(doomed))));
            let mut units = self.units_below(clique, priority);
            units.retain(|unit| !doomed.iter().any(|other| other.name == unit.name));
            if units.is_empty() || fits(&units).is_none() {
                continue;
            }
            // Spare each in turn if the Pods still fit: those under a budget first, then the dearest.
            units.sort_by_cached_key(|unit| {
                (budgets_spent(self.cluster, [unit]).map(Reverse), Reverse(cost([unit])))
            });
            let mut next = 0;
            while next < units.len() {
                let spared = units.remove(next);
                if fits(&units).is_none() {
                    units.insert(next, spared);
                    next += 1;
                }
            }
            match budgets_spent(self.cluster, units.iter().chain(doomed)).and(fits(&units)) {
                Some(packing) => options.push((units, packing)),
                None => is_protected = true,
            }
        }
        match options.into_iter().min_by_key(|(units, _)| cost(units)) {
            Some((units, packing)) => Preemption::Evict(units, packing),
            None if is_protected => Preemption::Protected,
            None => Preemption::Useless,
        }
    }

    pub fn units_below(&self, clique: &str, priority: i32) -> Vec<Unit<'a>> {
        let (cluster, mut units) = (self.cluster, BTreeMap::new());
        let is_running = |pod: &&Pod| pod.node().is_some() && !pod.meta.is_deleting;
        let residents = cluster.hosts.in_clique(clique).flat_map(|host| &host.residents).map(|pod| &**pod);
        for pod in residents.filter(is_running).filter(|pod| pod.priority < priority) {
            let Some(domain) = cluster.domain_key_of(pod).and_then(|key| cluster.domain(key)) else {
                units.insert(
                    (false, &pod.meta.key),
                    Unit { name: &pod.meta.key, domain: None, pods: vec![pod] },
                );
                continue;
            };
            units.entry((true, &domain.meta.key)).or_insert_with(|| {
                let all = cluster.members(&domain.meta.key).chain(cluster.users(domain).map(|(_, pod)| pod));
                let pods: BTreeMap<_, _> = all.filter(is_running).map(|pod| (&pod.meta.key, pod)).collect();
                Unit {
                    name: &domain.meta.key,
                    domain: Some(&domain.meta.uid),
                    pods: pods.into_values().collect(),
                }
            });
        }
        let may_go = |pod: &&Pod| pod.priority < priority && !pod.belongs_to_node();
        units
            .into_values()
            .filter(|unit| unit.domain != Some(self.uid) && unit.pods.iter().all(may_go))
            .collect()
    }
}
