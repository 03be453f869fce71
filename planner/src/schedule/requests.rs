//! Which Pods to find room for: those that are pending, and for a time those that have yet to come.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::memory::{Notes, Timer};
use crate::gang::{Segment, Size};
use crate::placement::PodRequest;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::timers::Timers;

/// The owners of one group are created one after another, and Helm takes longer over it than kubectl.
const SETTLE: Duration = Duration::from_millis(100);
const SETTLE_FOR_HELM: Duration = Duration::from_secs(1);
/// A group of unknown size is taken to be whole when no Pod has come for this long, or at the limit.
const QUIET: Duration = Duration::from_secs(2);
const QUIET_LIMIT: Duration = Duration::from_secs(10);
/// How long a controller gets to replace a Pod, before one that has waited longer may have its node.
const REPLACEMENT_GRACE: Duration = Duration::from_secs(30);

/// In packing order.
pub(super) fn requests<'a>(
    snapshot: &'a Snapshot,
    settings: &Settings,
    segment: &Segment<'a>,
    size: &Size,
    timers: &mut Timers<Timer>,
) -> Vec<PodRequest<'a>> {
    let mut requests: Vec<_> =
        segment.pending.iter().map(|pod| PodRequest::pending(snapshot, *pod)).collect();
    // Once it is placed, the Pods to come only keep the nodes that it has.
    let is_kueues_to_say = !segment.is_placed && segment.is_placed_by_kueue();
    if !is_kueues_to_say && !has_lapsed(segment, settings, timers) {
        let sorted = segment.pending.iter().map(|it| it.pod).chain(segment.placed.iter().map(|it| it.pod));
        let sorted: HashSet<_> = sorted.map(|pod| &pod.meta.uid).collect();
        let blocked =
            segment.counted.iter().filter(|it| it.pod.is_gated() && !sorted.contains(&it.pod.meta.uid));
        requests.extend(blocked.map(|pod| PodRequest::blocked(snapshot, *pod, &segment.counted)));
        let is_direct = segment.counted.iter().all(|it| it.annotated.is_direct());
        let missing = size.missing.iter();
        requests.extend(
            missing.map(|(likely, count)| PodRequest::missing(snapshot, likely.clone(), *count, is_direct)),
        );
    }
    requests.sort_by_cached_key(PodRequest::packing_order);
    requests
}

/// A size annotation must not hoard a rack for Pods that never come.
fn has_lapsed(segment: &Segment, settings: &Settings, timers: &mut Timers<Timer>) -> bool {
    let is_starting = segment.placed.iter().any(|it| it.pod.is_starting && it.pod.is_live());
    let newest = segment.counted.iter().map(|it| it.pod.created).max().unwrap_or_default();
    (segment.is_placed || segment.pending.is_empty())
        && !is_starting
        && timers.has_held(Timer::NoNewPod(segment.counted.len(), newest), settings.reservation_timeout)
}

/// Whether enough time has passed for all that makes up a new segment to have shown itself.
pub(super) fn is_complete(segment: &Segment, size: &Size, timers: &mut Timers<Timer>) -> bool {
    let since = timers.since(Timer::New);
    match size {
        Size { is_known: false, .. } => {
            timers.has_held(Timer::PodCount(segment.counted.len()), QUIET)
                | timers.has_passed(since + QUIET_LIMIT)
        }
        Size { may_grow: false, .. } => true,
        Size { is_from_helm, .. } => {
            timers.has_passed(since + if *is_from_helm { SETTLE_FOR_HELM } else { SETTLE })
        }
    }
}

/// The nodes whose Pod has just gone, and which only its replacement may have.
pub(super) fn vacated_nodes(
    segment: &Segment,
    size: &Size,
    notes: &Notes,
    timers: &mut Timers<Timer>,
) -> BTreeSet<String> {
    if size.missing.is_empty() || segment.pending.is_empty() {
        return BTreeSet::new();
    }
    let live: HashSet<_> = segment.counted.iter().filter_map(|it| it.annotated.identity.as_ref()).collect();
    let placed: HashSet<_> =
        segment.placed.iter().filter_map(|it| it.pod.annotated.as_ref()?.identity.as_ref()).collect();
    let vacated = notes.last_nodes.iter().filter(|(identity, _)| {
        !live.contains(identity)
            && (placed.contains(identity)
                || !timers.has_held(Timer::Vacant(identity.to_string()), REPLACEMENT_GRACE))
    });
    vacated.map(|(_, node)| node.clone()).collect()
}
