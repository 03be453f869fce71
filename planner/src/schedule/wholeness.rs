//! Whether a segment has all its Pods on nodes, and its gang all its segments.

use super::memory::{Notes, Past, Timer};
use super::patience::Progress;
use super::{Decision, PartialGang};
use crate::capacity::Capacity;
use crate::gang::{Gang, NodeAccess, has_finished_siblings, shortfall};
use crate::snapshot::Snapshot;
use crate::timers::Timers;

pub(super) fn note_wholeness(
    capacity: &Capacity,
    progress: Progress,
    decision: &mut Decision,
    notes: &mut Notes,
    timers: &mut Timers<Timer>,
) {
    let segment = decision.segment;
    let turned_away = decision.placed.iter().zip(&segment.access).filter(|(it, asked)| {
        it.placed.is_ours_and_live()
            && matches!((asked, &it.access), (NodeAccess::Joining { .. }, NodeAccess::Refused(_)))
    });
    decision.shortfall = shortfall(capacity.snapshot, segment, turned_away.count(), notes.has_finished_pods);
    let is_whole =
        || decision.shortfall.is_none() && segment.placed.iter().all(|it| it.pod.bound_to.is_some());
    if !segment.is_placed || decision.shortfall.is_none() {
        notes.size_when_whole = segment.own_nodes().count();
    }
    // One that has been given up waiting for its further Pods is as whole as it gets, and may be at work.
    let mut is_starting = || {
        !segment.pending.is_empty() || progress.awaits_pods(segment, notes.past, capacity.settings, timers)
    };
    notes.was_never_whole = match segment.is_placed {
        true => notes.was_never_whole && !is_whole() && is_starting(),
        false => !segment.pending.is_empty() && (notes.was_never_whole || notes.past == Past::New),
    };
}

/// Once some of a gang's Pods have finished, its segments no longer need each other.
pub(super) fn partial_gang<'d, 'a: 'd>(
    snapshot: &Snapshot,
    gang: &Gang,
    segments: impl Iterator<Item = (&'d Decision<'a>, &'d Notes)> + Clone,
) -> Option<PartialGang> {
    (gang.segments.len() > 1).then_some(())?;
    let is_short = |it: &&Decision| it.shortfall.is_some() || !it.segment.announced.is_empty();
    let short = Vec::from_iter(segments.clone().map(|(it, _)| it).filter(is_short));
    let first = short.first()?.segment.key.domain().name.clone();
    let mut finished = segments.filter(|(it, notes)| {
        notes.has_finished_pods
            || it.segment.counted.first().is_some_and(|pod| has_finished_siblings(snapshot, pod))
    });
    finished.next().is_none().then(|| PartialGang { title: gang.title(), first, short: short.len() })
}
