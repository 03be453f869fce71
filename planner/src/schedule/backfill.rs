//! Saving up nodes for a gang that smaller ones keep overtaking.
//!
//! Saved nodes stand idle, so the choice of clique decides what fairness costs. The one with the most free
//! nodes is a poor choice, as it tends to hold many small jobs, the last of which ends late.

use std::cmp::Reverse;

use super::victims::{Victim, gone, victims_below};
use crate::capacity::When;
use crate::model::CliqueId;
use crate::placement::Search;
use crate::snapshot::NodeInfo;

/// The clique in which the fewest groups must end, and the nodes there that are free for the Pods so far.
///
/// Only a better one replaces the current, so waiting ends.
pub(super) fn backfill_reservation<'a>(
    search: &Search<'_, 'a>,
    current: Option<&CliqueId>,
) -> Option<(&'a CliqueId, Vec<&'a NodeInfo>)> {
    let rank = |clique| {
        Some((
            endings_needed(search, clique)?,
            Some(clique) != current,
            Reverse(search.room(clique, When::Now)),
            clique,
        ))
    };
    let (.., clique) = search.cliques().filter_map(rank).min()?;
    Some((clique, nodes_to_save(search, clique)))
}

pub(super) fn nodes_to_save<'a>(search: &Search<'_, 'a>, clique: &CliqueId) -> Vec<&'a NodeInfo> {
    let is_useful = |node: &&'a NodeInfo| {
        search.base.trial.check_open(node, When::Now).is_ok()
            && search.requests.iter().any(|request| search.base.check(request, node, When::Emptied).is_ok())
    };
    search.snapshot().nodes.in_clique(clique).filter(is_useful).collect()
}

fn endings_needed<'a>(search: &Search<'_, 'a>, clique: &'a CliqueId) -> Option<usize> {
    let mut running = victims_below(search.base.trial.capacity, clique, i32::MAX, search.domain());
    running.sort_by_cached_key(|it| Reverse((it.gpus(search.snapshot()), it.pods.len())));
    let fits_without = |ended: &[Victim]| search.within(clique, When::After(&gone(ended))).is_some();
    // What is left when all have ended, such as a DaemonSet's domain, stays for good.
    let counts: Vec<_> = (0..=running.len()).collect();
    fits_without(&running).then(|| counts.partition_point(|count| !fits_without(&running[..*count])))
}
