//! The order of the queue.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::holdings::is_sharing;
use super::memory::Room;
use super::queue::Turns;
use crate::gang::Size;
use crate::settings::Settings;
use crate::snapshot::{NodeInfo, Snapshot};

pub(super) fn put_in_order(all: &mut [Turns], snapshot: &Snapshot, settings: &Settings, now: Timestamp) {
    all.sort_by_cached_key(|turns| {
        // A running gang's room on a shared node shows only once it has had its turn.
        let only_keeps = turns.progress.has_started && turns.gang.pending().next().is_none();
        let is_sharing = turns.entries.iter().any(|entry| is_sharing(snapshot, &entry.decision));
        (!(only_keeps && is_sharing), turns.gang.queue_position(turns.standing_priority(snapshot)))
    });
    // A large gap is rare. If a small gang splits it, another must be saved up while its nodes stand idle.
    let may_swap = |turns: &Turns| may_swap(turns, snapshot, settings, now);
    for peers in all.chunk_by_mut(|one, next| one.gang.priority() == next.gang.priority()) {
        let Some(oldest) = peers.iter().position(|it| is_new(it, snapshot)) else { continue };
        for run in peers[oldest + 1..].chunk_by_mut(|one, next| may_swap(one) && may_swap(next)) {
            run.sort_by_cached_key(|turns| Reverse(gpus(turns, snapshot)));
        }
        // Else it would lose its room to a gang that it had passed, once that is the oldest.
        let has = |turns: &Turns, room| turns.entries.iter().any(|it| it.notes.room == room);
        if let Some(last) = peers[oldest..].iter().rposition(|it| has(it, Room::Own) && may_swap(it)) {
            peers[oldest..=oldest + last].sort_by_key(|it| !has(it, Room::Own) && !has(it, Room::Coming));
        }
    }
}

fn is_new(turns: &Turns, snapshot: &Snapshot) -> bool {
    !turns.progress.has_started
        && turns.gang.pending().next().is_some()
        && turns.standing_priority(snapshot).is_none()
}

/// One with a duration keeps its place, since the start that it is told rests on that.
fn may_swap(turns: &Turns, snapshot: &Snapshot, settings: &Settings, now: Timestamp) -> bool {
    let is_overtaken = |since: Timestamp| {
        (since + settings.backfill_patience..since + settings.starvation_patience).contains(&now)
    };
    turns.gang.pending_since().is_some_and(is_overtaken)
        && is_new(turns, snapshot)
        && turns.gang.duration(snapshot).is_none()
}

/// As if all its Pods were like the largest that waits.
fn gpus(Turns { gang, .. }: &Turns, snapshot: &Snapshot) -> Option<i64> {
    // A claim may ask for all that its node has.
    let supply = snapshot.nodes.all().filter_map(NodeInfo::supply).find(|it| it.gpus() > 0)?;
    let each =
        gang.pending().map(|it| supply.gpus_of(&snapshot.demand_of(&it.pod.requirements, |_| true))).max()?;
    Some(each.saturating_mul(gang.segments.iter().map(|it| Size::of(snapshot, it).expected as i64).sum()))
}
