//! Whether a segment's own Pods may be evicted.

use std::time::Duration;

use super::Hindrance;
use super::budgets::check_budgets;
use super::memory::Timer;
use super::recovery::doubt_of_replacement;
use crate::capacity::Capacity;
use crate::gang::{Chooser, PlacedPod, Segment};
use crate::health::Health;
use crate::model::Pod;
use crate::snapshot::NodeInfo;
use crate::timers::Timers;

/// `counts` picks the Pods that count against their budgets.
pub(super) fn hindrance(
    capacity: &Capacity,
    health: &Health,
    pods: &[PlacedPod],
    ignores_budgets: bool,
    counts: impl Fn(&Pod) -> bool,
) -> Option<Hindrance> {
    let counted = pods.iter().map(|it| it.pod).filter(|pod| !ignores_budgets && counts(pod));
    (pods.iter().find_map(|it| own_hindrance(capacity, it, ignores_budgets)))
        .or_else(|| check_budgets(capacity.snapshot, counted).err().map(Hindrance::Budget))
        .or_else(|| health.is_widespread.then(|| Hindrance::Widespread(health.failed_count())))
}

/// No replacement starts in another clique while a Pod hangs on a node that is up.
pub(super) fn still_ending(
    segment: &Segment,
    patience: Duration,
    timers: &mut Timers<Timer>,
) -> Option<Hindrance> {
    let mut reachable = segment.placed.iter().filter(|it| it.node.is_some_and(NodeInfo::is_up));
    let late = reachable.find(|it| it.pod.ends_by.is_some_and(|end| timers.has_passed(end + patience)))?;
    Some(Hindrance::StillEnding(late.pod.meta.key.name.clone(), late.node_name.to_owned()))
}

pub(super) fn own_hindrance(
    capacity: &Capacity,
    PlacedPod { pod, chooser, .. }: &PlacedPod,
    ignores_budgets: bool,
) -> Option<Hindrance> {
    let (snapshot, name) = (capacity.snapshot, || pod.meta.key.name.clone());
    // Only an eviction marks a Pod as disrupted.
    let fatal_deletion = || {
        let owner = snapshot.owner(&pod.meta.key.namespace, pod.controller.as_ref()?)?;
        (ignores_budgets && owner.fails_on_deletion && !snapshot.budgets_of(pod).is_empty()).then(|| {
            format!(
                "Deleting it could fail the Job {} by its podFailurePolicy, so relax the budget",
                owner.id.name
            )
        })
    };
    match chooser {
        _ if pod.has_kueue_topology => Some(Hindrance::Kueue),
        Chooser::Creator | Chooser::Scheduler => Some(Hindrance::NotOurs(name())),
        Chooser::Allocator if pod.awaits_release() => None,
        Chooser::Allocator => doubt_of_replacement(capacity, pod)
            .or_else(fatal_deletion)
            .map(|why| Hindrance::NoReplacement(name(), why)),
    }
}
