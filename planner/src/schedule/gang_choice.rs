//! The choice for segments that start together, which changes nothing: room now, room soon, preemption, or waiting.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::gang_preemption::GangPreemption;
use super::victims::{Victim, gone};
use super::{GangWait, PreemptionBar};
use crate::capacity::When;
use crate::placement::{GangSearch, Layout, NoFit, explain};

pub(super) enum GangChoice<'a> {
    Now(Layout<'a>),
    Soon(Layout<'a>, BTreeSet<String>),
    AfterEvicting(Layout<'a>, Vec<Victim<'a>>),
    /// One segment alone is more than any clique holds.
    SegmentTooLarge(NoFit),
    Nowhere(GangWait),
}

/// `preemption` is the priority to preempt at or why not, and `None` if there is nobody to preempt.
pub(super) fn choose_together<'a>(
    search: &GangSearch<'_, 'a>,
    pending: &[Victim<'a>],
    preemption: Option<Result<i32, PreemptionBar>>,
) -> GangChoice<'a> {
    if let Some(layout) = search.find(When::Now) {
        return GangChoice::Now(layout);
    }
    let cut_off = search.take_cut_off();
    if let Some(layout) = search.find(When::After(&gone(pending))) {
        let busy = busy_nodes(search, &layout);
        return GangChoice::Soon(layout, busy);
    }
    search.take_cut_off();
    if search.find(When::Ideally).is_none()
        && search.take_cut_off().is_none()
        && let Some(never) = why_never(search)
    {
        return never;
    }
    let preempt = |priority| GangPreemption { search, priority, pending }.choose();
    let bar = match preemption.map(|may| may.and_then(preempt)) {
        Some(Ok((victims, layout))) => return GangChoice::AfterEvicting(layout, victims),
        other => other.and_then(Result::err),
    };
    let (fitting, next) = furthest(search, When::Now);
    let next = cut_off.map_or(next, |clique| NoFit::SearchLimit { clique: clique.clone() });
    GangChoice::Nowhere(GangWait::NoFit { fitting, next, bar, saved_cliques: 0 })
}

fn busy_nodes<'a>(search: &GangSearch<'_, 'a>, layout: &Layout<'a>) -> BTreeSet<String> {
    let empty = search.empty();
    let busy = search.segments.iter().zip(&layout.seats).flat_map(|(segment, seats)| {
        empty.ask(segment, None, |one| {
            let is_busy =
                |node| one.requests.iter().all(|request| one.base.check(request, node, When::Now).is_err());
            Vec::from_iter(
                seats
                    .iter()
                    .filter(|it| is_busy(it.node) || it.node.has_terminating)
                    .map(|it| it.node.name.clone()),
            )
        })
    });
    busy.collect()
}

/// For a gang that an empty cluster would not hold. It is `None` where no node suits a Pod, which has other cures.
fn why_never<'a>(search: &GangSearch<'_, 'a>) -> Option<GangChoice<'a>> {
    let layout = best_effort(search, When::Ideally)?;
    let next = &search.segments[*search.unplaced(&layout).first()?];
    next.confined_to.is_none().then_some(())?;
    search.empty().ask(next, None, |alone| {
        if !alone.rests_on_missing_label() && alone.best(When::Ideally).is_some() {
            return Some(GangChoice::Nowhere(GangWait::TooLarge { fitting: layout.cliques().count() }));
        }
        Some(explain(alone, alone.roomiest())).filter(NoFit::is_for_good).map(GangChoice::SegmentTooLarge)
    })
}

fn best_effort<'a>(search: &GangSearch<'_, 'a>, when: When) -> Option<Layout<'a>> {
    let layouts = search.areas().into_iter().map(|area| search.as_far_as_it_goes(&area, when));
    layouts.min_by_key(|layout| Reverse(layout.cliques().count()))
}

/// How many segments fit, and why the next does not.
fn furthest(search: &GangSearch, when: When) -> (usize, NoFit) {
    let Some(layout) = best_effort(search, when) else { return (0, NoFit::NoArea) };
    let next = &search.segments[search.unplaced(&layout).first().copied().unwrap_or(0)];
    let roomiest = layout.ask(next, None, |one| one.roomiest());
    (layout.cliques().count(), layout.ask(next, roomiest, |one| explain(one, roomiest)))
}
