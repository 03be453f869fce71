//! Choosing segments to move, so that free nodes which are scattered come together for a gang.
//!
//! Every plan chooses afresh, and prefers what is stored. So any leader carries on, or lets the reservations lapse.

use std::collections::BTreeSet;

use cliquet_api::intent::RecoveryPolicy;
use cliquet_api::resources::{MoveCause, MovePhase};

use super::budgets::budgets_spent;
use super::failed_nodes::policy_of;
use super::hindrance::hindrance;
use super::node_quota::ClosedNodes;
use super::preemption::{cost, fewest_of};
use super::preemption_bar::Preemptor;
use super::victims::{Victim, gone, victims_below};
use super::{Choice, Estimate, PlannedMove};
use crate::capacity::{Capacity, GangRules, Reservation, When};
use crate::gang::{Gang, assemble, shortfall};
use crate::health::Health;
use crate::model::{CliqueId, Key, MoveRecord};
use crate::placement::{Area, Assigned, GangSearch, Layout, PodRequest, Search, SegmentRequest, by_name};
use crate::snapshot::{NodeInfo, Snapshot};

/// For so many of the cheapest cliques it is tried whether their work fits elsewhere.
const MOST_TRIES: usize = 8;

pub(super) struct Repacker<'r, 'a> {
    pub capacity: &'r Capacity<'a>,
    pub health: &'r Health,
    pub preempted: &'r [Victim<'a>],
    pub history: &'r RepackHistory,
    /// Whether the work in its way should end so soon that no further move is worth its restart.
    pub starts_soon: bool,
    pub needs_claims: bool,
}

/// What earlier plans have left that bears on repacking.
#[derive(Default)]
pub(super) struct RepackHistory {
    pub this_hour: usize,
    /// The uids of the records whose evictions are not overdue.
    pub in_time: BTreeSet<String>,
    /// The segments that pass over some nodes, and might refuse the place that they were given.
    pub avoiding: BTreeSet<Key>,
}

/// A repacking, as far as it is chosen.
#[derive(Clone)]
struct Draft<'a> {
    /// Of the waiting gang alone.
    layout: Layout<'a>,
    /// Each with the clique that it leaves.
    movers: Vec<(Victim<'a>, &'a CliqueId)>,
    moves: Vec<PlannedMove<'a>>,
}

impl<'a> Draft<'a> {
    fn victims(&self) -> impl Iterator<Item = &Victim<'a>> {
        self.movers.iter().map(|(mover, _)| mover)
    }
}

/// A way to make room for one segment.
struct Clearing<'a> {
    clique: &'a CliqueId,
    movers: Vec<Victim<'a>>,
    seats: Vec<Assigned<'a>>,
}

impl<'a> Repacker<'_, 'a> {
    /// If moves would make room for all segments, their choices save that room in place of what they saved.
    pub fn improve(&self, choices: &mut [Choice<'a>], search: &GangSearch<'_, 'a>, gang: &Preemptor) {
        let evicting = self.evicting();
        let areas = gang.doubt(self.needs_claims).is_none().then(|| search.areas()).into_iter().flatten();
        let drafts = areas.filter_map(|area| self.draft(search.segments, area, &evicting));
        let best = drafts.min_by_key(|it| self.rank(it.victims()));
        let Some(Draft { layout, moves, .. }) =
            best.filter(|it| !it.moves.is_empty() || !evicting.is_empty())
        else {
            return;
        };
        let before = Layout { capacity: self.capacity.clone(), seats: Vec::new() };
        for (position, (choice, segment)) in choices.iter_mut().zip(search.segments).enumerate() {
            choice.cleared = layout.seats[position].iter().map(|it| it.node).collect();
            let open = before.ask(segment, None, |it| {
                choice
                    .cleared
                    .iter()
                    .copied()
                    .filter(|node| it.base.trial.check_open(node, When::Now).is_ok())
                    .collect()
            });
            (choice.backfill, choice.start) =
                (layout.clique_of(position).zip(Some(open)), Some(Estimate::AfterMoves));
        }
        choices[0].moves = moves;
    }

    /// The segments that are on their way out for a repacking.
    fn evicting(&self) -> Vec<Victim<'a>> {
        let snapshot = self.capacity.snapshot;
        let records = snapshot
            .moves()
            .filter(|it| it.is(MovePhase::Evicting) && self.history.in_time.contains(&it.meta.uid));
        let victim = |record: &MoveRecord| {
            let domain = snapshot.domain(&record.segment())?;
            Some(Victim { domains: vec![domain], pods: snapshot.annotated_pods(&domain.meta.key).collect() })
        };
        records.filter_map(victim).collect()
    }

    /// Those that are reserved already come first, and then the cheapest.
    fn rank<'v>(&self, movers: impl IntoIterator<Item = &'v Victim<'a>>) -> (i64, usize)
    where
        'a: 'v,
    {
        let snapshot = self.capacity.snapshot;
        let (_, gpus, pods) =
            cost(snapshot, movers.into_iter().filter(|it| snapshot.move_of(it.key()).is_none()));
        (gpus, pods)
    }

    fn draft(
        &self,
        segments: &[SegmentRequest<'_, 'a>],
        area: Area<'a>,
        evicting: &[Victim<'a>],
    ) -> Option<Draft<'a>> {
        let snapshot = self.capacity.snapshot;
        let mut draft = Draft { layout: area.empty, movers: Vec::new(), moves: Vec::new() };
        let largest_gap = snapshot.nodes.cliques.keys().map(|it| free_gpus(snapshot, it)).max()?;
        for (position, segment) in segments.iter().enumerate() {
            let going = Vec::from_iter(self.preempted.iter().chain(evicting).chain(draft.victims()).cloned());
            let cliques =
                area.cliques.iter().filter(|it| segment.confined_to.is_none_or(|only| only == **it));
            let mut clearings = Vec::from_iter(cliques.filter_map(|clique| {
                draft.layout.ask(segment, Some(clique), |it| self.clearing(it, clique, &going, largest_gap))
            }));
            clearings.sort_by_cached_key(|it| self.rank(&it.movers));
            draft =
                clearings.into_iter().take(MOST_TRIES).find_map(|Clearing { clique, movers, seats }| {
                    let mut next = draft.clone();
                    next.layout.take(position, segment, seats);
                    next.movers.extend(movers.into_iter().map(|mover| (mover, clique)));
                    self.rehouse_all(next)
                })?;
        }
        Some(draft)
    }

    /// All afresh, since the room that an earlier one was given may be this segment's now.
    fn rehouse_all(&self, mut draft: Draft<'a>) -> Option<Draft<'a>> {
        let Capacity { snapshot, settings, .. } = self.capacity;
        let is_new = |mover: &Victim| snapshot.move_of(mover.key()).is_none();
        let is_allowed = self.history.this_hour + draft.movers.len() <= settings.repacks_per_hour
            && !(self.starts_soon && draft.victims().any(is_new))
            && budgets_spent(snapshot, draft.victims()).is_some();
        (is_allowed || draft.movers.is_empty()).then_some(())?;
        draft.movers.sort_by_cached_key(|(it, _)| (is_new(it), -it.gpus(snapshot)));
        let mut trial = draft.layout.clone();
        draft.moves = draft
            .movers
            .iter()
            .map(|(it, from)| self.rehouse(&mut trial, it, from))
            .collect::<Option<_>>()?;
        Some(draft)
    }

    /// It restarts fewer GPUs than it lets in.
    fn clearing(
        &self,
        search: &Search<'_, 'a>,
        clique: &'a CliqueId,
        going: &[Victim<'a>],
        largest_gap: i64,
    ) -> Option<Clearing<'a>> {
        let Capacity { snapshot, settings, gang, .. } = self.capacity;
        let free = search.within(clique, When::After(&gone(going))).map(|found| (Vec::new(), found));
        let (movers, found) = free.or_else(|| {
            let mut running =
                victims_below(self.capacity, clique, gang.priority.saturating_add(1), search.domain());
            running.retain(|it| {
                it.domains.len() == 1
                    && it.pods.iter().all(|pod| policy_of(settings, pod) == RecoveryPolicy::Move)
                    && it.gpus(snapshot) <= largest_gap
                    && self.gang_of(it).is_some_and(|gang| self.may_move(&gang))
            });
            fewest_of(running, search, clique, going)
        })?;
        let gained: i64 = found.pods.iter().map(|(request, node)| request.gpus(node)).sum();
        let seats = found.pods.iter().map(Assigned::of).collect();
        (cost(snapshot, &movers).1 < gained).then_some(Clearing { clique, movers, seats })
    }

    /// Finds a mover a place that is free now, and promises it that.
    fn rehouse(
        &self,
        layout: &mut Layout<'a>,
        mover: &Victim<'a>,
        from: &'a CliqueId,
    ) -> Option<PlannedMove<'a>> {
        let (snapshot, domain, gang) = (self.capacity.snapshot, mover.domains[0], &self.gang_of(mover)?);
        let segment = &gang.segments[0];
        let mut pods = Vec::from_iter(
            segment.counted.iter().map(|pod| PodRequest::replacing(snapshot, *pod, &segment.counted)),
        );
        pods.sort_by_cached_key(PodRequest::packing_order);
        let request = SegmentRequest {
            domain: &domain.uid,
            pods: &pods,
            avoided: Vec::new(),
            overdue_channels: &Default::default(),
            confined_to: None,
            home: Vec::new(),
        };
        // Unlike a segment that has lost a node, it has no right to what is saved for others.
        let rules = GangRules { has_started: false, ..GangRules::of(gang, gang.running_priority()?) };
        let of_waiting = std::mem::replace(&mut layout.capacity.gang, rules);
        let (to, nodes) =
            layout.ask(&request, None, |it| free_place(it, mover, from, segment.stored_move))?;
        nodes.iter().for_each(|node| layout.capacity.promise(node, Reservation::Awaited(&domain.uid)));
        layout.capacity.gang = of_waiting;
        ClosedNodes::default().grant(snapshot, &[(segment, domain, nodes.clone())]).ok()?;
        Some(PlannedMove { domain, from, to, nodes })
    }

    fn gang_of(&self, mover: &Victim) -> Option<Gang<'a>> {
        assemble(self.capacity.snapshot, self.capacity.settings, [mover.key().clone()]).pop()
    }

    /// Only a gang of one segment that runs whole, since all of a gang loses its work when a part restarts.
    fn may_move(&self, gang: &Gang) -> bool {
        let [segment] = &gang.segments[..] else { return false };
        let is_own = |it: &MoveRecord| it.spec.cause == MoveCause::Repack && it.is(MovePhase::Reserving);
        gang.spares == 0
            && gang.starts_whole
            && segment.share.is_none()
            && !self.history.avoiding.contains(&segment.key)
            && segment.stored_move.is_none_or(is_own)
            && [segment.counted.len(), segment.placed.len()] == [segment.pods.len(); 2]
            && segment.placed.iter().all(|it| it.pod.is_live() && !it.pod.is_pending)
            && shortfall(self.capacity.snapshot, segment, 0, false).is_none()
            && hindrance(self.capacity, self.health, &segment.placed, false, |_| true).is_none()
    }
}

fn free_gpus(snapshot: &Snapshot, clique: &CliqueId) -> i64 {
    snapshot.nodes.in_clique(clique).map(|node| snapshot.free_gpus(node)).sum()
}

/// The place that is stored, or else the tightest.
fn free_place<'a>(
    search: &Search<'_, 'a>,
    mover: &Victim<'a>,
    from: &CliqueId,
    stored: Option<&'a MoveRecord>,
) -> Option<(&'a CliqueId, Vec<&'a NodeInfo>)> {
    let (snapshot, own) = (search.snapshot(), gone([mover]));
    // Its own Pods will be gone, and until then could draw their replacements back or keep them away.
    let has_terms = mover.pods.iter().any(|pod| pod.requirements.terms().next().is_some());
    let when = if has_terms { When::After(&own) } else { When::Now };
    let as_stored = stored.filter(|record| record.to != *from).and_then(|record| {
        let nodes = record.spec.nodes.iter().filter_map(|name| snapshot.nodes.get(name));
        let nodes = Vec::from_iter(nodes.filter(|node| node.is_in(&record.to)));
        Some((&record.to, by_name(&search.base.with_all(&search.requests, &nodes, when)?.pods)))
    });
    let (to, nodes) = as_stored.or_else(|| {
        let others = Vec::from_iter(snapshot.nodes.cliques.keys().filter(|it| *it != from));
        let elsewhere = Search {
            base: search.base.clone(),
            requests: search.requests.clone(),
            among: Some(&others),
            ..*search
        };
        elsewhere.best(when).map(|found| (found.clique, by_name(&found.pods)))
    })?;
    let is_free =
        |node: &&'a NodeInfo| !node.has_terminating && search.base.trial.check_open(node, When::Now).is_ok();
    nodes.iter().all(is_free).then_some((to, nodes))
}
