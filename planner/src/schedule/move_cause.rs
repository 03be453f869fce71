//! Whether a running segment should leave its clique.

use cliquet_api::intent::RecoveryPolicy;
use cliquet_api::resources::{MoveCause, MovePhase};
use jiff::Timestamp;

use super::failed_nodes::policy_of;
use super::memory::{Notes, Timer};
use super::{Decision, Wait};
use crate::capacity::Capacity;
use crate::gang::{Segment, Size};
use crate::health::Health;
use crate::model::{CliqueId, tolerates};
use crate::snapshot::NodeInfo;
use crate::timers::Timers;

#[derive(Clone, Copy)]
pub(super) struct Urge<'a> {
    pub cause: MoveCause,
    pub from: &'a CliqueId,
    /// From when it may move, or `None` if its policy says never.
    pub due: Option<Timestamp>,
    pub ignores_budgets: bool,
}

/// Of several causes, a drain that is due, or else the one that is due first. It comes after the segment's turn, which tries its own clique.
pub(super) fn urge<'a>(
    capacity: &Capacity<'a>,
    health: &Health,
    decision: &Decision<'a>,
    notes: &Notes,
    timers: &mut Timers<Timer>,
) -> Option<Urge<'a>> {
    let (urges, now) = (
        [of_drain(capacity, decision), of_shortage(capacity, health, decision, notes, timers)],
        timers.now(),
    );
    urges.into_iter().flatten().min_by_key(|it| it.due.unwrap_or(Timestamp::MAX).max(now))
}

fn of_drain<'a>(capacity: &Capacity<'a>, decision: &Decision<'a>) -> Option<Urge<'a>> {
    let drains = Some(&capacity.snapshot.nodes.drains).filter(|all| !all.is_empty())?;
    let mut live = decision.segment.placed.iter().filter(|it| it.pod.is_live() && !it.pod.belongs_to_node());
    let (from, drain) = live.find_map(|it| drains.get_key_value(it.node?.clique.as_ref()?))?;
    Some(Urge {
        cause: MoveCause::Drain,
        from,
        due: Some(drain.deadline.0),
        ignores_budgets: drain.ignores_budgets,
    })
}

fn of_shortage<'a>(
    capacity: &Capacity<'a>,
    health: &Health,
    decision: &Decision<'a>,
    notes: &Notes,
    timers: &mut Timers<Timer>,
) -> Option<Urge<'a>> {
    let (snapshot, settings, segment) = (capacity.snapshot, capacity.settings, decision.segment);
    let from = segment.clique.filter(|_| segment.is_placed && !segment.starts_run)?;
    decision
        .choice
        .waits
        .iter()
        .find(|(pods, wait)| !pods.is_empty() && matches!(wait, Wait::NoFit { .. }))?;
    let may_move = segment.counted.iter().all(|it| policy_of(settings, it.pod) == RecoveryPolicy::Move);
    let (cause, patience) = if notes.was_never_whole && Size::of(snapshot, segment).is_known {
        (MoveCause::NeverWhole, Some(settings.bind_deadline))
    } else if decision.shortfall.is_some() && has_lost_a_node(capacity, segment, from, notes, may_move) {
        (MoveCause::Fault, may_move.then_some(settings.move_patience))
    } else {
        return None;
    };
    // An earlier leader has waited already.
    let stored = segment.move_in(MovePhase::Reserving).filter(|it| it.spec.cause == cause);
    let since = if health.is_widespread { timers.now() } else { timers.since(Timer::Short) };
    let due = patience.map(|patience| if stored.is_some() { since } else { since + patience });
    Some(Urge { cause, from, due, ignores_budgets: false })
}

/// A scale-up that finds a healthy clique full is no fault. A new leader goes by what the clique shows.
fn has_lost_a_node(
    capacity: &Capacity,
    segment: &Segment,
    clique: &CliqueId,
    notes: &Notes,
    may_move: bool,
) -> bool {
    let nodes = || capacity.snapshot.nodes.in_clique(clique);
    let is_barred = |node: &NodeInfo| {
        let mut taints = node.object.iter().flat_map(|it| it.barring_taints());
        taints
            .any(|taint| segment.pending.iter().any(|it| !tolerates(&it.pod.requirements.tolerations, taint)))
    };
    notes.size_when_whole >= segment.counted.len()
        || nodes().any(|node| node.sickness().is_some() || is_barred(node))
        || (may_move && nodes().all(|node| segment.placed_on(&node.name).next().is_some()))
}
