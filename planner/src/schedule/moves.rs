//! Sees a move through once it is stored as Evicting. Every step follows from that record, so any leader can take it.

use cliquet_api::reason::Reason;
use cliquet_api::resources::{MovePhase, MoveSpec};

use super::failed_nodes::{is_stranded, let_go_of_dead_nodes};
use super::hindrance::{own_hindrance, still_ending};
use super::memory::Timer;
use super::patience::RESTART_GRACE;
use super::{Decision, GangWait, Guard, Hindrance, MoveStep, PlacedDecision, Recovery, Trouble, Wait};
use crate::capacity::{Capacity, Reservation};
use crate::gang::{Chooser, NodeAccess, PlacedPod};
use crate::model::{Domain, MoveRecord};
use crate::snapshot::NodeInfo;
use crate::timers::Timers;
use crate::wait::WaitReason;

/// A record that is only Reserving is deleted, unless the segment's turn asks for it again.
pub(super) fn continue_move<'a>(
    capacity: &mut Capacity<'a>,
    decision: &mut Decision<'a>,
    timers: &mut Timers<Timer>,
) {
    let (snapshot, segment) = (capacity.snapshot, decision.segment);
    decision.move_step = segment.stored_move.map(|_| MoveStep::End);
    let record = segment.move_in(MovePhase::Evicting).or(segment.move_in(MovePhase::Arriving));
    let Some((record, domain)) = record.zip(segment.domain) else { return };
    // A hand-written domain outlives its workload, so only time tells that no Pod is coming.
    let is_deserted = segment.share.is_some() && segment.counted.is_empty() && segment.announced.is_empty();
    let patience = if is_deserted { RESTART_GRACE } else { capacity.settings.reservation_timeout };
    let mut hindrance = None;
    if record.is(MovePhase::Evicting) {
        let has_left = segment.placed.iter().filter(|it| is_left_behind(it, record)).all(is_stranded);
        let arrive = || MoveStep::Store(MoveSpec { phase: MovePhase::Arriving, ..record.spec.clone() });
        (decision.move_step, hindrance) = (has_left.then(arrive), evict_the_rest(capacity, decision, record));
    } else if segment.is_placed || timers.has_held(Timer::Arriving, patience) {
        return;
    } else {
        decision.move_step = None;
    }
    let_go_of_dead_nodes(decision);
    let nodes = Vec::from_iter(record.spec.nodes.iter().filter_map(|name| snapshot.nodes.get(name)));
    match still_ending(segment, capacity.settings.reservation_timeout, timers)
        .filter(|_| record.is(MovePhase::Evicting))
    {
        None => keep_new_place(capacity, domain, decision, &nodes, timers),
        stuck => hindrance = stuck,
    }
    let MoveSpec { cause, phase, .. } = record.spec;
    decision.trouble = Some(Trouble::Moving { cause, phase, to: &record.to, nodes, hindrance });
}

/// A segment that has lost its new place, or whose gang has lost another, holds nothing like any that waits.
pub(super) fn give_up_if_lost(decision: &mut Decision) {
    let is_lost = |wait: &Wait| {
        matches!(
            wait,
            Wait::NoFit { .. } | Wait::Gang { why: GangWait::NoFit { .. } | GangWait::TooLarge { .. }, .. }
        )
    };
    if decision.segment.move_in(MovePhase::Arriving).is_some()
        && decision.choice.waits.iter().any(|(_, wait)| is_lost(wait))
    {
        (decision.move_step, decision.trouble) = (Some(MoveStep::End), None);
    }
}

pub(super) fn keep_new_place<'a>(
    capacity: &mut Capacity<'a>,
    domain: &'a Domain,
    decision: &mut Decision<'a>,
    nodes: &[&'a NodeInfo],
    timers: &mut Timers<Timer>,
) {
    for node in nodes {
        capacity.promise(node, Reservation::Awaited(&domain.uid));
        decision.guarded.insert(node.id, Guard::Replacement);
    }
    timers.include_in_next_plan();
}

fn is_left_behind(it: &PlacedPod, record: &MoveRecord) -> bool {
    let clique = it.node.and_then(|node| node.clique.as_ref());
    it.chooser == Chooser::Allocator && clique.is_none_or(|clique| *clique == record.spec.from)
}

/// It returns why one of them stays.
fn evict_the_rest<'a>(
    capacity: &Capacity<'a>,
    decision: &mut Decision<'a>,
    record: &MoveRecord,
) -> Option<Hindrance> {
    let (wait, mut hindrance) =
        (WaitReason::new(Reason::Moving, format!("its group moves to clique {}", record.to)), None);
    let drain = capacity.snapshot.nodes.drains.get(record.spec.from.as_str());
    let ignores_budgets = record.spec.ignores_budgets || drain.is_some_and(|it| it.ignores_budgets);
    for PlacedDecision { placed, access, recovery } in &mut decision.placed {
        if !placed.pod.is_live() || !is_left_behind(placed, record) {
            continue;
        }
        if placed.pod.awaits_release() {
            *access = NodeAccess::Refused(wait.clone());
            *recovery = capacity.snapshot.direct_claim(placed.pod).map(Recovery::Unassign);
        } else if let Some(why) = own_hindrance(capacity, placed, ignores_budgets) {
            hindrance = Some(why);
        } else if ignores_budgets && !capacity.snapshot.budgets_of(placed.pod).is_empty() {
            *recovery = Some(Recovery::Delete(wait.clone()));
        } else {
            *recovery = Some(Recovery::Replace(wait.clone()));
        }
    }
    hindrance
}
