//! Choosing segments to move, so that free nodes which are scattered come together for a gang.
//!
//! Every plan chooses afresh, and prefers what is stored. So any leader carries on, or lets the reservations lapse.

use std::collections::BTreeMap;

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
use crate::model::{CliqueId, MoveRecord};
use crate::placement::{Area, Assigned, GangSearch, Layout, PodRequest, Search, SegmentRequest, by_name};
use crate::snapshot::{NodeInfo, Snapshot};

/// For so many of the cheapest cliques it is tried whether their work fits elsewhere.
const MOST_TRIES: usize = 8;

pub(super) struct Repacker<'r, 'a> {
    pub capacity: &'r Capacity<'a>,
    pub health: &'r Health,
    pub preempted: &'r [Victim<'a>],
    /// Of this hour's budget.
    pub moves_left: usize,
    pub needs_claims: bool,
}

/// A repacking, as far as it is chosen.
#[derive(Clone)]
struct Draft<'a> {
    layout: Layout<'a>,
    movers: Vec<Victim<'a>>,
    moves: Vec<PlannedMove<'a>>,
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
        let best = drafts.min_by_key(|it| self.rank(&it.movers));
        let Some(Draft { layout, moves, .. }) =
            best.filter(|it| !it.moves.is_empty() || !evicting.is_empty())
        else {
            return;
        };
        let before = Layout { capacity: self.capacity.clone(), seats: Vec::new() };
        for (position, (choice, segment)) in choices.iter_mut().zip(search.segments).enumerate() {
            let nodes = BTreeMap::from_iter(layout.seats[position].iter().map(|it| (it.node.id, it.node)));
            let open = before.ask(segment, None, |it| {
                nodes.into_values().filter(|node| it.base.trial.check_open(node, When::Now).is_ok()).collect()
            });
            (choice.backfill, choice.start) =
                (layout.clique_of(position).zip(Some(open)), Some(Estimate::AfterMoves));
        }
        choices[0].moves = moves;
    }

    /// The segments that are on their way out for a repacking.
    fn evicting(&self) -> Vec<Victim<'a>> {
        let snapshot = self.capacity.snapshot;
        let records =
            snapshot.moves().filter(|it| it.spec.cause == MoveCause::Repack && it.is(MovePhase::Evicting));
        let victim = |record: &MoveRecord| {
            let domain = snapshot.domain(&record.segment())?;
            Some(Victim { domains: vec![domain], pods: snapshot.annotated_pods(&domain.meta.key).collect() })
        };
        records.filter_map(victim).collect()
    }

    /// Those that are reserved already come first, and then the cheapest.
    fn rank(&self, movers: &[Victim<'a>]) -> (i64, usize) {
        let snapshot = self.capacity.snapshot;
        let (_, gpus, pods) = cost(snapshot, movers.iter().filter(|it| snapshot.move_of(it.key()).is_none()));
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
            let going = [self.preempted, evicting, &draft.movers].concat();
            let cliques =
                area.cliques.iter().filter(|it| segment.confined_to.is_none_or(|only| only == **it));
            let mut clearings = Vec::from_iter(cliques.filter_map(|clique| {
                draft.layout.ask(segment, Some(clique), |it| self.clearing(it, clique, &going, largest_gap))
            }));
            clearings.sort_by_cached_key(|it| self.rank(&it.movers));
            draft = clearings.into_iter().take(MOST_TRIES).find_map(
                |Clearing { clique, mut movers, seats }| {
                    let mut next = draft.clone();
                    next.layout.take(position, segment, seats);
                    movers
                        .sort_by_cached_key(|it| (snapshot.move_of(it.key()).is_none(), -it.gpus(snapshot)));
                    for mover in movers {
                        next.moves.push(self.rehouse(&mut next.layout, &mover, clique)?);
                        next.movers.push(mover);
                    }
                    let new = next.movers.iter().filter(|it| snapshot.move_of(it.key()).is_none());
                    (new.count() <= self.moves_left && budgets_spent(snapshot, &next.movers).is_some())
                        .then_some(next)
                },
            )?;
        }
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
        let (Capacity { snapshot, settings, .. }, domain) = (self.capacity, mover.domains[0]);
        let [gang] = &assemble(snapshot, settings, [domain.meta.key.clone()])[..] else { return None };
        let segment = self.may_move(gang).then(|| &gang.segments[0])?;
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

    /// Only a gang of one segment that runs whole, since all of a gang loses its work when a part restarts.
    fn may_move(&self, gang: &Gang) -> bool {
        let [segment] = &gang.segments[..] else { return false };
        let is_own = |it: &MoveRecord| it.spec.cause == MoveCause::Repack && it.is(MovePhase::Reserving);
        gang.spares == 0
            && gang.starts_whole
            && segment.share.is_none()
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
