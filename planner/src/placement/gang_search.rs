//! Finding a clique for each of a gang's segments.

use std::cell::{Cell, OnceCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::layout::{Layout, SegmentRequest};
use super::network::{Network, Rack, arrange, span};
use super::request::{Assigned, PodRequest};
use crate::capacity::{Capacity, When};
use crate::model::{Bulk, CliqueId, PodRequirements};
use crate::snapshot::NodeInfo;

/// How often a segment is tried in a clique after the first order has failed.
const FURTHER_TRIES: usize = 5_000;

pub(crate) struct GangSearch<'t, 'a> {
    capacity: &'t Capacity<'a>,
    network: &'t OnceCell<Network<'a>>,
    pub segments: &'t [SegmentRequest<'t, 'a>],
    /// The label of which all nodes share one value, unless the capacity has that value already.
    within: Option<&'a str>,
    /// The clique of one of the gang's segments that run.
    anchor: Option<&'a CliqueId>,
    /// For each segment, the first that no filter tells from it, but for its number of Pods.
    kinds: OnceCell<Vec<usize>>,
    tries: Cell<usize>,
    cut_off_in: Cell<Option<&'a CliqueId>>,
}

/// A part of the cluster that the whole gang may be in.
pub(crate) struct Area<'a> {
    pub empty: Layout<'a>,
    pub cliques: Vec<&'a CliqueId>,
}

impl<'t, 'a> GangSearch<'t, 'a> {
    pub fn new(
        capacity: &'t Capacity<'a>,
        network: &'t OnceCell<Network<'a>>,
        segments: &'t [SegmentRequest<'t, 'a>],
        within: Option<&'a str>,
        anchor: Option<&'a CliqueId>,
    ) -> Self {
        let (within, (kinds, tries, cut_off_in)) =
            (within.filter(|_| capacity.gang.area.is_none()), Default::default());
        Self { capacity, network, segments, within, anchor, kinds, tries, cut_off_in }
    }

    /// A clique in which a search reached its limit, since this was last asked.
    pub fn take_cut_off(&self) -> Option<&'a CliqueId> {
        self.cut_off_in.take()
    }

    /// With nothing placed, and anywhere.
    pub fn empty(&self) -> Layout<'a> {
        Layout { capacity: self.capacity.clone(), seats: vec![Vec::new(); self.segments.len()] }
    }

    fn empty_in(&self, value: &'a str) -> Layout<'a> {
        let mut layout = self.empty();
        layout.capacity.gang.area = self.within.map(|key| (key, value));
        layout
    }

    pub fn areas(&self) -> Vec<Area<'a>> {
        let nodes = &self.capacity.snapshot.nodes;
        let Some(key) = self.within else {
            return vec![Area { empty: self.empty(), cliques: nodes.cliques.keys().collect() }];
        };
        let mut by_value = BTreeMap::<_, BTreeSet<_>>::new();
        for node in nodes.all() {
            if let Some((value, clique)) = node.branch(key).zip(node.clique.as_ref()) {
                by_value.entry(value).or_default().insert(clique);
            }
        }
        by_value
            .into_iter()
            .map(|(value, cliques)| Area { empty: self.empty_in(value), cliques: Vec::from_iter(cliques) })
            .collect()
    }

    /// In the area of the segments' homes, if all have one.
    pub fn empty_at_home(&self) -> Option<Layout<'a>> {
        let first = self.segments.iter().try_fold(None, |_, it| it.home.first().map(Some))??;
        self.within.map_or_else(|| Some(self.empty()), |key| Some(self.empty_in(first.branch(key)?)))
    }

    /// Each segment where it was, or else the best place for all.
    pub fn find(&self, when: When) -> Option<Layout<'a>> {
        self.at_home(when).or_else(|| {
            let mut found =
                self.areas().into_iter().filter_map(|area| Some((self.best_in(&area, when)?, area)));
            if self.within.is_none() {
                return found.next().map(|(layout, _)| layout);
            }
            let rank = |(layout, area): &(Layout<'a>, Area<'a>)| {
                let moved = self
                    .segments
                    .iter()
                    .enumerate()
                    .filter(|(at, it)| it.home_clique() != layout.clique_of(*at));
                let room = area.empty.ask(&self.segments[0], None, |it| {
                    area.cliques.iter().map(|clique| it.room(clique, when)).sum::<usize>()
                });
                (moved.count(), span(layout.cliques().map(|it| self.network().path(it))), room)
            };
            found.min_by_key(rank).map(|(layout, _)| layout)
        })
    }

    fn network(&self) -> &Network<'a> {
        self.network.get_or_init(|| Network::of(self.capacity.snapshot, self.capacity.settings))
    }

    fn at_home(&self, when: When) -> Option<Layout<'a>> {
        let mut layout = self.empty_at_home()?;
        for (position, segment) in self.segments.iter().enumerate() {
            segment.confined_to.is_none_or(|only| segment.home_clique() == Some(only)).then_some(())?;
            let seats = layout.ask(segment, None, |search| {
                Some(
                    search
                        .base
                        .with_all(&search.requests, &segment.home, when)?
                        .pods
                        .iter()
                        .map(Assigned::of)
                        .collect(),
                )
            });
            layout.take(position, segment, seats?);
        }
        Some(layout)
    }

    fn best_in(&self, area: &Area<'a>, when: When) -> Option<Layout<'a>> {
        let greedy = self.as_far_as_it_goes(area, when);
        if greedy.is_whole() {
            return Some(greedy);
        }
        let mut left = self.unplaced(&area.empty);
        let is_greedy_best = self.are_alike(&left[..left.len() - 1])
            && self.kinds()[left[0]] == self.kinds()[left[left.len() - 1]];
        if is_greedy_best || !self.has_bulk(area, when) {
            return None;
        }
        // The last run of alike segments needs no going back, so that should be the longest.
        left.sort_by_cached_key(|at| {
            (
                (0..self.segments.len()).filter(|other| self.are_alike(&[*at, *other])).count(),
                self.kinds()[*at],
                self.segments[*at].pod_count(),
            )
        });
        let fits_alone = |run: &[usize]| self.first_fit(&mut area.empty.clone(), run, &area.cliques, when);
        left.chunk_by(|one, other| self.are_alike(&[*one, *other])).all(fits_alone).then_some(())?;
        self.tries.set(0);
        self.try_every_order(area.empty.clone(), &left, &area.cliques, 0, when)
    }

    /// Each segment in its own clique if it fits there, and the others in the order of the network, up to the first that fits nowhere.
    pub fn as_far_as_it_goes(&self, area: &Area<'a>, when: When) -> Layout<'a> {
        let mut layout = area.empty.clone();
        for (position, segment) in self.segments.iter().enumerate() {
            segment
                .confined_to
                .or(segment.home_clique())
                .inspect(|clique| _ = self.try_in(&mut layout, position, clique, when));
        }
        let left = self.unplaced(&layout);
        let Some(hardest) = left.first().map(|at| &self.segments[*at]) else { return layout };
        let anchor = self.anchor.or(layout.cliques().next()).map(|clique| self.network().path(clique));
        let order = layout.ask(hardest, None, |search| {
            let rack = |clique: &&'a CliqueId| Rack {
                clique,
                path: self.network().path(clique),
                room: search.room(clique, when),
            };
            let racks = Vec::from_iter(area.cliques.iter().map(rack));
            let found =
                racks.iter().filter(|rack| rack.room > 0).find_map(|rack| search.within(rack.clique, when));
            let nodes =
                found.map_or(1, |it| BTreeSet::from_iter(it.pods.iter().map(|(_, node)| node.id)).len());
            let sizes =
                left.iter().map(|at| (self.segments[*at].pod_count() * nodes).div_ceil(hardest.pod_count()));
            arrange(&racks, &Vec::from_iter(sizes), anchor)
        });
        self.first_fit(&mut layout, &left, &order, when);
        layout
    }

    /// The positions of the segments without a place, the largest first.
    pub fn unplaced(&self, layout: &Layout) -> Vec<usize> {
        let mut left = Vec::from_iter((0..self.segments.len()).filter(|at| layout.seats[*at].is_empty()));
        left.sort_by_key(|at| Reverse(self.segments[*at].pod_count()));
        left
    }

    /// Puts each segment in the first of these cliques that takes it, and says whether all found one.
    pub fn first_fit(
        &self,
        layout: &mut Layout<'a>,
        positions: &[usize],
        cliques: &[&'a CliqueId],
        when: When,
    ) -> bool {
        let mut last: Option<(usize, usize)> = None;
        positions.iter().all(|&position| {
            // A clique that was too full for one is so for the next of its kind.
            let is_plain =
                self.segments[position].pods.iter().all(|it| it.requirements.terms().next().is_none());
            let from = last
                .filter(|(before, _)| is_plain && self.are_alike(&[*before, position]))
                .map_or(0, |(_, at)| at);
            last = (from..cliques.len())
                .find(|at| self.try_in(layout, position, cliques[*at], when))
                .map(|at| (position, at));
            last.is_some()
        })
    }

    fn try_in(&self, layout: &mut Layout<'a>, position: usize, clique: &'a CliqueId, when: When) -> bool {
        self.seats_in(layout, position, clique, when)
            .map(|seats| layout.take(position, &self.segments[position], seats))
            .is_some()
    }

    fn seats_in(
        &self,
        layout: &Layout<'a>,
        position: usize,
        clique: &'a CliqueId,
        when: When,
    ) -> Option<Vec<Assigned<'a>>> {
        let segment = &self.segments[position];
        segment.confined_to.is_none_or(|only| only == clique).then_some(())?;
        self.tries.set(self.tries.get() + 1);
        layout.ask(segment, None, |search| {
            let found = search.within(clique, when);
            search.base.trial.effort.take_cut_off().inspect(|_| self.cut_off_in.set(Some(clique)));
            Some(found?.pods.iter().map(Assigned::of).collect())
        })
    }

    /// Alike segments take the cliques in order, and so begin at `from`.
    fn try_every_order(
        &self,
        mut layout: Layout<'a>,
        left: &[usize],
        cliques: &[&'a CliqueId],
        from: usize,
        when: When,
    ) -> Option<Layout<'a>> {
        if self.are_alike(left) {
            return self.first_fit(&mut layout, left, cliques, when).then_some(layout);
        }
        (from..cliques.len()).find_map(|at| {
            if self.tries.get() > FURTHER_TRIES {
                self.cut_off_in.set(Some(cliques[at]));
                return None;
            }
            let (seats, mut further) = (self.seats_in(&layout, left[0], cliques[at], when)?, layout.clone());
            further.take(left[0], &self.segments[left[0]], seats);
            self.try_every_order(
                further,
                &left[1..],
                cliques,
                if self.are_alike(&left[..2]) { at } else { 0 },
                when,
            )
        })
    }

    /// Whether the cliques that take any segment have as much together as all ask for.
    fn has_bulk(&self, area: &Area<'a>, when: When) -> bool {
        let asked = self.segments.iter().flat_map(|it| it.pods).map(|it| it.least_bulk.times(it.count));
        let samples = self.samples();
        let free = area.cliques.iter().filter_map(|clique| {
            let mut takers =
                samples.iter().filter(|at| self.seats_in(&area.empty, **at, clique, when).is_some());
            takers.next()?;
            let on = |node: &'a NodeInfo| {
                let holder =
                    self.segments.iter().find(|it| node.is_held_by(it.domain)).unwrap_or(&self.segments[0]);
                area.empty.ask(holder, None, |search| search.base.trial.free_on(node, &[], when))
            };
            Some(Bulk::sum(self.capacity.snapshot.nodes.in_clique(clique).map(on)))
        });
        Bulk::sum(asked).is_within(Bulk::sum(free))
    }

    /// One of each set of alike segments.
    pub fn samples(&self) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        (0..self.segments.len())
            .filter(|at| seen.insert((self.kinds()[*at], self.segments[*at].pod_count())))
            .collect()
    }

    /// Whether each would fit wherever another does.
    pub fn are_alike(&self, positions: &[usize]) -> bool {
        let likeness = |at: &usize| (self.kinds()[*at], self.segments[*at].pod_count());
        positions.windows(2).all(|pair| likeness(&pair[0]) == likeness(&pair[1]))
    }

    fn kinds(&self) -> &[usize] {
        self.kinds.get_or_init(|| {
            let shapes = Vec::from_iter(self.segments.iter().map(shape));
            let first_like = |(own, shape): (usize, &Option<_>)| {
                shapes.iter().position(|other| shape.is_some() && other == shape).unwrap_or(own)
            };
            shapes.iter().enumerate().map(first_like).collect()
        })
    }
}

/// What the filters see of a segment's Pods, if they are all alike and nothing ties it to certain nodes.
fn shape<'t>(segment: &SegmentRequest<'t, '_>) -> Option<impl PartialEq + use<'t>> {
    let of = |it: &'t PodRequest| {
        let PodRequirements { node_selector, node_affinity, ports, .. } = &*it.requirements;
        // Exclusive replicas have the same rules, each with its own name in them.
        let keys = Vec::from_iter(it.requirements.terms().map(|term| &term.topology_key));
        let tolerations = BTreeSet::from_iter(
            it.requirements.tolerations.iter().map(|it| (&it.key, &it.operator, &it.value, &it.effect)),
        );
        it.reach.is_empty().then_some((
            &it.demand,
            it.device_requests(),
            it.is_direct,
            node_selector,
            node_affinity,
            ports,
            keys,
            tolerations,
        ))
    };
    let first = of(&segment.pods[0])
        .filter(|_| segment.home.is_empty() && segment.confined_to.is_none() && segment.avoided.is_empty());
    segment.pods[1..].iter().all(|other| of(other) == first).then_some(first)?
}
