//! Choosing whom to evict so that all of a gang's segments fit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::PreemptionBar;
use super::preemption::{cheapest_victims, cost};
use super::victims::{Victim, gone};
use crate::capacity::When;
use crate::model::CliqueId;
use crate::placement::{Area, Assigned, GangSearch, Layout, SegmentRequest};

type Cleared<'a> = Result<(Vec<Victim<'a>>, Layout<'a>), PreemptionBar>;

pub(super) struct GangPreemption<'s, 't, 'a> {
    pub search: &'s GangSearch<'t, 'a>,
    pub priority: i32,
    /// Those that are going anyway.
    pub pending: &'s [Victim<'a>],
}

impl<'a> GangPreemption<'_, '_, 'a> {
    /// The victims, and where the segments go after them. A choice that is stored is kept if it will still do.
    pub fn choose(&self) -> Cleared<'a> {
        let homes = Vec::from_iter(BTreeSet::from_iter(
            self.search.segments.iter().filter_map(SegmentRequest::home_clique),
        ));
        let at_home = self.search.empty_at_home().map(|empty| Area { empty, cliques: homes });
        if let Some(found) = at_home.and_then(|area| self.clear(&area, true).ok()) {
            return Ok(found);
        }
        let (mut options, mut bar) = (Vec::new(), PreemptionBar::WouldNotHelp);
        for area in self.search.areas() {
            match self.clear(&area, false) {
                Ok(found) => options.push(found),
                Err(PreemptionBar::WouldNotHelp) => {}
                Err(other) => bar = other,
            }
        }
        options.into_iter().min_by_key(|(victims, layout)| cost(layout.capacity.snapshot, victims)).ok_or(bar)
    }

    /// Gives each segment in turn the clique that costs least, or else its own.
    fn clear(&self, area: &Area<'a>, stays_home: bool) -> Cleared<'a> {
        let mut layout = area.empty.clone();
        let (search, snapshot) = (self.search, layout.capacity.snapshot);
        let (mut going, mut steps, mut costs, mut before) =
            (self.pending.to_vec(), Vec::new(), BTreeMap::new(), None);
        for (position, segment) in search.segments.iter().enumerate() {
            search.first_fit(
                &mut layout,
                &[position],
                segment.home_clique().as_slice(),
                When::After(&gone(&going)),
            );
        }
        for position in search.unplaced(&layout) {
            let segment = &search.segments[position];
            if before.replace(position).is_some_and(|before| !search.are_alike(&[before, position])) {
                costs.clear();
            }
            let only = segment.confined_to.or(segment.home_clique().filter(|_| stays_home));
            let cliques = if only.is_some() { only.as_slice() } else { &area.cliques };
            let ended = gone(&going);
            let option = |clique: &'a CliqueId| {
                layout.ask(segment, Some(clique), |one| {
                    let free = one.within(clique, When::After(&ended)).map(|found| (Vec::new(), found));
                    let (victims, found) =
                        free.map_or_else(|| cheapest_victims(one, self.priority, &going), Ok)?;
                    Ok::<_, PreemptionBar>((victims, Vec::from_iter(found.pods.iter().map(Assigned::of))))
                })
            };
            // A cost from an earlier step may no longer be had, as when a budget is spent.
            let (clique, (victims, seats)) = loop {
                for clique in cliques {
                    costs
                        .entry(*clique)
                        .or_insert_with(|| option(clique).map(|(victims, _)| cost(snapshot, &victims)));
                }
                let Some((_, best)) =
                    cliques.iter().filter_map(|it| Some((costs[it].as_ref().ok()?, *it))).min()
                else {
                    let mut bars = cliques.iter().filter_map(|it| costs[it].clone().err());
                    return Err(bars
                        .find(|bar| *bar != PreemptionBar::WouldNotHelp)
                        .unwrap_or(PreemptionBar::WouldNotHelp));
                };
                match option(best) {
                    Ok(found) => break (best, found),
                    Err(bar) => drop(costs.insert(best, Err(bar))),
                }
            };
            let freed =
                victims.iter().flat_map(|it| &it.domains).flat_map(|it| snapshot.ledgers_of(&it.meta.key));
            freed.map(|ledger| &ledger.clique).chain([clique]).for_each(|clique| _ = costs.remove(clique));
            layout.take(position, segment, seats);
            going.extend(victims.iter().cloned());
            steps.extend((!victims.is_empty()).then_some(victims));
        }
        Ok(self.spare_needless(area, steps, layout))
    }

    /// A victim of several racks may free enough to make earlier ones needless.
    fn spare_needless(
        &self,
        area: &Area<'a>,
        mut steps: Vec<Vec<Victim<'a>>>,
        mut layout: Layout<'a>,
    ) -> (Vec<Victim<'a>>, Layout<'a>) {
        let last_wide = steps.iter().rposition(|victims| victims.iter().any(|it| it.domains.len() > 1));
        let mut earlier = Vec::from_iter(0..last_wide.unwrap_or(0));
        earlier.sort_by_cached_key(|at| Reverse(cost(layout.capacity.snapshot, &steps[*at])));
        for at in earlier {
            let spared = std::mem::take(&mut steps[at]);
            let ended = gone(steps.iter().flatten().chain(self.pending));
            match self.search.as_far_as_it_goes(area, When::After(&ended)) {
                without if without.is_whole() => layout = without,
                _ => steps[at] = spared,
            }
        }
        (steps.concat(), layout)
    }
}
