//! Saving up several racks for a gang that smaller ones keep overtaking.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::backfill::nodes_to_save;
use crate::capacity::When;
use crate::model::CliqueId;
use crate::placement::{Area, GangSearch};
use crate::snapshot::{NodeInfo, Snapshot};

/// For each segment, a clique and the nodes there that are free so far. Those in which the fewest jobs must end come first.
pub(super) fn save_cliques<'a>(
    search: &GangSearch<'_, 'a>,
    current: &[&CliqueId],
) -> Vec<(&'a CliqueId, Vec<&'a NodeInfo>)> {
    let in_area = |Area { empty, mut cliques }: Area<'a>| {
        let (snapshot, mut layout) = (empty.capacity.snapshot, empty.clone());
        let room = |clique| empty.ask(&search.segments[0], None, |it| it.room(clique, When::Now));
        cliques.sort_by_cached_key(|clique| {
            (jobs_in(snapshot, clique), !current.contains(clique), Reverse(room(clique)))
        });
        search.first_fit(&mut layout, &search.unplaced(&empty), &cliques, When::Emptied).then_some(())?;
        let used: HashSet<_> = layout.cliques().collect();
        let cost = (
            used.iter().map(|it| jobs_in(snapshot, it)).sum::<usize>(),
            used.iter().filter(|it| !current.contains(it)).count(),
        );
        Some((cost, Vec::from_iter(layout.cliques()), empty))
    };
    let Some((_, cliques, empty)) =
        search.areas().into_iter().filter_map(in_area).min_by_key(|(cost, ..)| *cost)
    else {
        return Vec::new();
    };
    let mut seen = HashSet::new();
    let save = |(segment, clique)| {
        let nodes = empty.ask(segment, None, |it| nodes_to_save(it, clique));
        (clique, nodes.into_iter().filter(|node| seen.insert(node.id)).collect())
    };
    search.segments.iter().zip(cliques).map(save).collect()
}

/// Its domains, and its nodes with GPUs that other Pods use.
fn jobs_in(snapshot: &Snapshot, clique: &CliqueId) -> usize {
    let is_busy = |node: &&NodeInfo| {
        node.holders.is_empty() && node.supply().is_some_and(|it| snapshot.free_gpus(node) < it.gpus())
    };
    snapshot.ledger(clique).map_or(0, |it| it.spec.domains.len())
        + snapshot.nodes.in_clique(clique).filter(is_busy).count()
}
