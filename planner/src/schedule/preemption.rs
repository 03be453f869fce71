//! Choosing whom to evict. A gated Pod preempts nothing by itself, so this falls to us.

use std::cmp::Reverse;

use super::PreemptionBar;
use super::budgets::budgets_spent;
use super::victims::{Victim, gone, victims_below};
use crate::capacity::When;
use crate::model::CliqueId;
use crate::placement::{Assignment, Search};
use crate::snapshot::Snapshot;

/// The cheapest victims in any one clique after whose eviction all the Pods fit, and where those then go.
///
/// `pending` are going anyway, and have spent their part of the budgets.
pub(super) fn cheapest_victims<'t, 'a>(
    search: &Search<'t, 'a>,
    priority: i32,
    pending: &[Victim<'a>],
) -> Result<(Vec<Victim<'a>>, Assignment<'t, 'a>), PreemptionBar> {
    let (snapshot, mut options, mut bar) = (search.snapshot(), Vec::new(), PreemptionBar::WouldNotHelp);
    let effort = &search.base.trial.effort;
    effort.take_cut_off();
    for clique in search.cliques() {
        let running = victims_below(search.base.trial.capacity, clique, priority, search.domain());
        let Some((victims, found)) = fewest_of(running, search, clique, pending) else { continue };
        match budgets_spent(snapshot, victims.iter().chain(pending)) {
            Some(_) => options.push((victims, found)),
            None => bar = PreemptionBar::DisruptionBudget,
        }
    }
    if bar == PreemptionBar::WouldNotHelp && effort.take_cut_off().is_some() {
        bar = PreemptionBar::SearchLimit;
    }
    options.into_iter().min_by_key(|(victims, _)| cost(snapshot, victims)).ok_or(bar)
}

/// Those of these that must leave a clique for all the Pods to fit, and where the Pods then go.
pub(super) fn fewest_of<'t, 'a>(
    mut victims: Vec<Victim<'a>>,
    search: &Search<'t, 'a>,
    clique: &'a CliqueId,
    pending: &[Victim<'a>],
) -> Option<(Vec<Victim<'a>>, Assignment<'t, 'a>)> {
    let snapshot = search.snapshot();
    let fit_without =
        |victims: &[Victim<'a>]| search.within(clique, When::After(&gone(victims.iter().chain(pending))));
    victims.retain(|victim| !pending.iter().any(|other| other.is(victim)));
    let mut found = (!victims.is_empty()).then(|| fit_without(&victims))??;
    // Spare each in turn if the Pods still fit: those under a budget first, then the dearest.
    victims
        .sort_by_cached_key(|it| (budgets_spent(snapshot, [it]).map(Reverse), Reverse(cost(snapshot, [it]))));
    let mut next = 0;
    while next < victims.len() {
        let spared = victims.remove(next);
        if let Some(other) = fit_without(&victims) {
            found = other;
        } else {
            victims.insert(next, spared);
            next += 1;
        }
    }
    Some((victims, found))
}

/// The highest priority first, as kube-scheduler has it. Then GPUs, then Pods.
pub(super) fn cost<'v, 'a: 'v>(
    snapshot: &Snapshot,
    victims: impl IntoIterator<Item = &'v Victim<'a>>,
) -> (i32, i64, usize) {
    victims.into_iter().fold((i32::MIN, 0, 0), |(priority, gpus, pods), victim| {
        let priority = victim.pods.iter().map(|pod| pod.priority).fold(priority, i32::max);
        (priority, gpus.saturating_add(victim.gpus(snapshot)), pods + victim.pods.len())
    })
}
