//! A segment that has never been whole, and whose clique can no longer hold it, starts afresh in another.
//!
//! Only a leader that has seen it from its start knows that. Any other leaves it where it is.

use std::time::Duration;

use cliquet_api::reason::Reason;

use super::choose::Turn;
use super::memory::{Departure, Notes, Timer};
use super::preemption::budgets_spent;
use super::quota::quota_shortage;
use super::recovery::doubt_of_replacement;
use super::requests::requests;
use super::victims::Victim;
use super::{Choice, Decision, Guard, Recovery, Wait};
use crate::capacity::{Capacity, Reservation, When};
use crate::gang::Chooser;
use crate::model::Domain;
use crate::placement::{Packing, PodRequest, Search, Strategy};
use crate::timers::Timers;
use crate::wait::WaitReason;

/// For its Pods to end. After that, its new nodes are no longer kept.
const DEPARTURE_LIMIT: Duration = Duration::from_secs(5 * 60);

/// Turns a wait for room in its own clique into one for nodes elsewhere, if there are any.
pub(super) fn look_elsewhere<'a>(turn: &Turn<'_, 'a>, choice: &mut Choice<'a>) -> Option<()> {
    let (capacity, segment, snapshot) = (turn.capacity, turn.segment, turn.capacity.snapshot);
    matches!(choice.waits.last()?.1, Wait::NoFit { .. }).then_some(())?;
    let pods = Vec::from_iter(segment.placed.iter().map(|it| it.pod).filter(|pod| pod.is_live()));
    let may_go =
        pods.iter().all(|pod| !pod.has_kueue_topology && doubt_of_replacement(capacity, pod).is_none())
            && segment.placed.iter().all(|it| it.chooser == Chooser::Allocator && !it.pod.awaits_release());
    budgets_spent(snapshot, [&Victim { domains: Vec::new(), pods }]).filter(|_| may_go)?;

    let placed = segment.counted.iter().filter(|it| it.pod.node().is_some());
    let replacements =
        Vec::from_iter(placed.map(|pod| PodRequest::replacing(snapshot, *pod, &segment.counted)));
    // Its first placement there will count every Pod to come, however long those have been waited for.
    let others = requests(snapshot, segment, turn.size, true);
    quota_shortage(snapshot, segment, others.iter()).is_none().then_some(())?;
    let mut requests = Vec::from_iter(replacements.iter().chain(&others));
    requests.sort_by_cached_key(|request| request.packing_order());
    let cliques =
        Vec::from_iter(snapshot.nodes.cliques.keys().filter(|clique| Some(*clique) != segment.clique));
    let trial = turn.notes.trial(capacity, turn.domain, false);
    let search = Search {
        base: Packing::new(&trial),
        requests,
        confined_to: None,
        among: Some(&cliques),
        preferred: None,
        strategy: Strategy::Tightest,
    };
    let found = search.best(When::Now)?;
    let awaited = found.pods.iter().map(|(_, node)| *node).collect();
    *choice = Choice { awaited, elsewhere: Some(found.clique), ..Choice::default() };
    choice.wait(&search.requests, Wait::Afresh);
    Some(())
}

/// Nothing is evicted until the taints on all its new nodes are stored.
pub(super) fn depart_once_reserved(
    domain: &Domain,
    decision: &mut Decision,
    notes: &mut Notes,
    timers: &mut Timers<Timer>,
) {
    let Choice { awaited, elsewhere, .. } = &decision.choice;
    if elsewhere.is_some() && awaited.iter().all(|node| node.tainted_for() == Some(&domain.uid)) {
        let nodes = awaited.iter().map(|node| node.name.clone()).collect();
        notes.departure = Some(Departure { nodes, until: timers.now() + DEPARTURE_LIMIT });
        evict_placed(decision);
    }
}

/// Keeps its new nodes for as long as it has Pods in its old clique.
pub(super) fn continue_departure<'a>(
    capacity: &mut Capacity<'a>,
    domain: &'a Domain,
    decision: &mut Decision<'a>,
    notes: &mut Notes,
    timers: &mut Timers<Timer>,
) {
    let Some(departure) = notes.departure.take() else { return };
    let has_stayed = decision.segment.is_placed && decision.shortfall.is_none();
    if decision.segment.confinement().is_none() || has_stayed || timers.has_passed(departure.until) {
        return;
    }
    let snapshot = capacity.snapshot;
    for node in departure.nodes.iter().filter_map(|name| snapshot.nodes.get(name)) {
        capacity.promise(node, Reservation::Awaited(&domain.uid));
        decision.guarded.insert(node.id, Guard::Newcomer);
    }
    evict_placed(decision);
    notes.departure = Some(departure);
    timers.include_in_next_plan();
}

fn evict_placed(decision: &mut Decision) {
    let wait = WaitReason::new(
        Reason::NodeLost,
        "its group has never been whole, and its clique can no longer hold it",
    );
    for it in decision.placed.iter_mut().filter(|it| it.placed.is_ours_and_live()) {
        it.recovery = Some(Recovery::Replace(wait.clone()));
    }
}
