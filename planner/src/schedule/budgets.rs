//! What PodDisruptionBudgets allow.

use std::collections::{BTreeMap, BTreeSet};

use super::victims::Victim;
use crate::gang::Segment;
use crate::model::Pod;
use crate::snapshot::Snapshot;

/// One that would refuse some of a set of evictions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BrokenBudget {
    pub name: String,
    /// How many of the Pods count against it.
    pub pods: usize,
    /// How many it would allow if all its Pods were ready. It is 0 if another covers one of them too.
    pub most: usize,
}

/// How many budgets these Pods count against.
pub(super) fn check_budgets<'p>(
    snapshot: &Snapshot,
    pods: impl Iterator<Item = &'p Pod>,
) -> Result<usize, BrokenBudget> {
    let mut spent = BTreeMap::new();
    for pod in pods {
        match snapshot.budgets_of(pod)[..] {
            [] => {}
            [budget] if budget.lets_unready_go && !pod.is_ready => {}
            [budget] => spent.entry((&pod.meta.key.namespace, &budget.name)).or_insert((budget, 0)).1 += 1,
            // The Eviction API refuses such a Pod.
            [first, ..] => return Err(BrokenBudget { name: first.name.clone(), pods: 1, most: 0 }),
        }
    }
    match spent.values().find(|(budget, pods)| *pods > budget.allowed) {
        Some((budget, pods)) => {
            Err(BrokenBudget { name: budget.name.clone(), pods: *pods, most: budget.most })
        }
        None => Ok(spent.len()),
    }
}

/// The same for those Pods of victims that have started, or `None` if evicting them all would break one.
pub(super) fn budgets_spent<'v, 'a: 'v>(
    snapshot: &Snapshot,
    victims: impl IntoIterator<Item = &'v Victim<'a>>,
) -> Option<usize> {
    let pods = victims.into_iter().flat_map(|victim| &victim.pods).copied();
    check_budgets(snapshot, pods.filter(|pod| !pod.is_pending)).ok()
}

/// The namespace and name of each that covers one of a segment's live Pods on nodes.
pub(super) fn budgets_of<'a>(
    snapshot: &'a Snapshot,
    segment: &'a Segment<'a>,
) -> BTreeSet<(&'a str, &'a str)> {
    let all = segment.placed.iter().filter(|it| it.pod.is_live()).flat_map(|it| snapshot.budgets_of(it.pod));
    all.map(|budget| (&*segment.key.namespace, &*budget.name)).collect()
}
