//! Saving up nodes for a gang that smaller ones keep overtaking.
//!
//! Saved nodes stand idle unless they are lent, so the choice of clique decides what fairness costs. The one with the most free
//! nodes is a poor choice, as it tends to hold many small jobs, the last of which ends late.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;

use super::estimate::{Estimate, estimate};
use super::saving::Allowance;
use super::victims::{Victim, gone, victims_below};
use crate::capacity::{Gone, When};
use crate::model::CliqueId;
use crate::placement::Search;
use crate::snapshot::NodeInfo;

/// What bears on the choice of cliques to save.
#[derive(Clone, Copy)]
pub(super) struct Saver<'s, 'a> {
    pub allowance: Allowance,
    /// Those that are saved for earlier gangs.
    pub taken: &'s BTreeSet<&'a CliqueId>,
    pub now: Timestamp,
}

impl Saver<'_, '_> {
    /// What is known of a gang's start when no clique is found for it.
    pub fn lack_of_estimate(self) -> Option<Estimate> {
        (self.allowance == Allowance::WithEstimate).then_some(Estimate::Unknown)
    }
}

/// The clique that should have room first, or else that in which the fewest groups must end.
///
/// Only a better one replaces the current, so waiting ends.
pub(super) fn clique_to_save<'a>(
    search: &Search<'_, 'a>,
    Saver { allowance, taken, now }: Saver<'_, 'a>,
    current: Option<&CliqueId>,
) -> Option<(&'a CliqueId, Estimate)> {
    let open = search.cliques().filter(|clique| !taken.contains(clique)).map(|clique| {
        let running = running_in(search, clique);
        (estimate(search, clique, &running, now).or_unknown(), clique, running)
    });
    let mut open = Vec::from_iter(open.filter(|(start, ..)| allowance.covers(*start)));
    open.sort_by_key(|(start, ..)| start.guess(now));
    open.chunk_by_mut(|one, next| one.0.guess(now) == next.0.guess(now)).find_map(|equally_soon| {
        let ranked = equally_soon.iter_mut().filter_map(|(start, clique, running)| {
            let (endings, room) = (endings_needed(search, clique, running)?, search.room(clique, When::Now));
            Some(((endings, Some(*clique) != current, Reverse(room), *clique), *start))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|((.., clique), start)| (clique, start))
    })
}

pub(super) fn running_in<'a>(search: &Search<'_, 'a>, clique: &CliqueId) -> Vec<Victim<'a>> {
    victims_below(search.base.trial.capacity, clique, i32::MAX, search.domain())
}

pub(super) fn nodes_to_save<'a>(
    search: &Search<'_, 'a>,
    clique: &CliqueId,
    start: Estimate,
) -> Vec<&'a NodeInfo> {
    // Also those of a borrower that is not released yet, which any gang before it in the queue would else claim.
    let nobody = Gone::default();
    let when = if start.time().is_some() { When::After(&nobody) } else { When::Now };
    let is_useful = |node: &&'a NodeInfo| {
        search.base.trial.check_open(node, when).is_ok()
            && search.requests.iter().any(|request| search.base.check(request, node, When::Emptied).is_ok())
    };
    search.snapshot().nodes.in_clique(clique).filter(is_useful).collect()
}

fn endings_needed<'a>(
    search: &Search<'_, 'a>,
    clique: &'a CliqueId,
    running: &mut [Victim<'a>],
) -> Option<usize> {
    running.sort_by_cached_key(|it| Reverse((it.gpus(search.snapshot()), it.pods.len())));
    let fits_without = |ended: &[Victim]| search.within(clique, When::After(&gone(ended))).is_some();
    // What is left when all have ended, such as a DaemonSet's domain, stays for good.
    let counts: Vec<_> = (0..=running.len()).collect();
    fits_without(running).then(|| counts.partition_point(|count| !fits_without(&running[..*count])))
}
