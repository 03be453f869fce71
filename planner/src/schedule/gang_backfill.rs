//! Saving up several racks for a gang that smaller ones keep overtaking.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::backfill::{Saver, nodes_to_save, running_in};
use super::estimate::{Estimate, estimate};
use super::memory::SavedCliques;
use super::saving::Allowance;
use crate::capacity::When;
use crate::model::CliqueId;
use crate::placement::{Area, GangSearch};
use crate::snapshot::{NodeInfo, Snapshot};

/// Those that should have room first come first, and then those in which the fewest jobs must end.
pub(super) fn save_cliques<'a>(
    search: &GangSearch<'_, 'a>,
    saver: Saver<'_, 'a>,
    current: &[&CliqueId],
) -> SavedCliques {
    let Saver { allowance, taken, now } = saver;
    let in_area = |Area { empty, cliques }: Area<'a>| {
        let (snapshot, mut layout) = (empty.capacity.snapshot, empty.clone());
        let room = |clique| empty.ask(&search.segments[0], None, |it| it.room(clique, When::Now));
        let start_of = |segment, clique| {
            empty.ask(segment, None, |it| estimate(it, clique, &running_in(it, clique), now))
        };
        let open = cliques.into_iter().filter(|it| !taken.contains(it));
        let mut open = Vec::from_iter(
            open.map(|it| (it, start_of(&search.segments[0], it))).filter(|it| allowance.covers(it.1)),
        );
        open.sort_by_cached_key(|(clique, start)| {
            (start.guess(now), jobs_in(snapshot, clique), !current.contains(clique), Reverse(room(clique)))
        });
        let cliques = Vec::from_iter(open.into_iter().map(|(clique, _)| clique));
        search.first_fit(&mut layout, &search.unplaced(&empty), &cliques, When::Emptied).then_some(())?;
        let mut used = HashSet::new();
        let starts =
            search.segments.iter().zip(layout.cliques()).map(|(segment, clique)| match used.insert(clique) {
                true => start_of(segment, clique),
                // Segments that share a clique are taken to need all of it.
                false => {
                    empty.ask(segment, None, |it| Estimate::of_work(snapshot, &running_in(it, clique), now))
                }
            });
        let start = Estimate::of_all(starts, now).or_unknown();
        allowance.covers(start).then_some(())?;
        let cost = (
            start.guess(now),
            used.iter().map(|it| jobs_in(snapshot, it)).sum::<usize>(),
            used.iter().filter(|it| !current.contains(it)).count(),
        );
        Some((cost, start, Vec::from_iter(layout.cliques()), empty))
    };
    let Some((_, start, cliques, empty)) =
        search.areas().into_iter().filter_map(in_area).min_by_key(|(cost, ..)| *cost)
    else {
        return SavedCliques { places: Vec::new(), start: saver.lack_of_estimate() };
    };
    let mut seen = HashSet::new();
    let save = |(segment, clique): (_, &CliqueId)| {
        let nodes = empty.ask(segment, None, |it| nodes_to_save(it, clique, start));
        (
            clique.clone(),
            nodes.into_iter().filter(|node| seen.insert(node.id)).map(|node| node.name.clone()).collect(),
        )
    };
    let places = search.segments.iter().zip(cliques).filter(|_| allowance != Allowance::EstimateOnly);
    SavedCliques { places: places.map(save).collect(), start: Some(start) }
}

/// Its domains, and its nodes with GPUs that other Pods use.
fn jobs_in(snapshot: &Snapshot, clique: &CliqueId) -> usize {
    let is_busy = |node: &&NodeInfo| {
        node.holders.is_empty() && node.supply().is_some_and(|it| snapshot.free_gpus(node) < it.gpus())
    };
    snapshot.ledger(clique).map_or(0, |it| it.spec.domains.len())
        + snapshot.nodes.in_clique(clique).filter(is_busy).count()
}
