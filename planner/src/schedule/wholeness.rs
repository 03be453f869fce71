//! Whether a segment has all its Pods on nodes, and its gang all its segments.

use super::memory::{Notes, Past};
use super::{Decision, PartialGang};
use crate::gang::{Gang, shortfall};
use crate::snapshot::Snapshot;

pub(super) fn note_wholeness(snapshot: &Snapshot, decision: &mut Decision, notes: &mut Notes) {
    let segment = decision.segment;
    decision.shortfall = shortfall(snapshot, segment, notes.has_finished_pods);
    let is_whole = decision.shortfall.is_none() && segment.placed.iter().all(|it| it.pod.bound_to.is_some());
    notes.was_never_whole = match segment.is_placed {
        true => notes.was_never_whole && !is_whole,
        false => !segment.pending.is_empty() && (notes.was_never_whole || notes.past == Past::New),
    };
}

/// A segment that has neither Pods nor nodes may have done its work, and does not count.
pub(super) fn partial_gang<'d, 'a: 'd>(
    snapshot: &Snapshot,
    gang: &Gang,
    decisions: impl Iterator<Item = &'d Decision<'a>>,
) -> Option<PartialGang> {
    (gang.starts_whole && gang.segments.len() > 1).then_some(())?;
    let is_present = |Decision { segment, .. }: &&Decision| {
        !segment.counted.is_empty()
            || segment.domain.is_some_and(|it| snapshot.nodes_held_by(it).next().is_some())
    };
    let short = Vec::from_iter(decisions.filter(|it| it.shortfall.is_some()).filter(is_present));
    let first = short.first()?.segment.key.name.clone();
    Some(PartialGang { title: gang.title(), first, short: short.len() })
}
