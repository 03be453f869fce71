//! Which Pods to find room for: those that are pending, and for a time those that have yet to come.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use cliquet_api::driver::Driver;

use super::memory::{Notes, Timer};
use crate::gang::{Segment, Size};
use crate::placement::PodRequest;
use crate::snapshot::Snapshot;
use crate::timers::Timers;

/// How long a controller gets to replace a Pod, before one that has waited longer may have its node.
const REPLACEMENT_GRACE: Duration = Duration::from_secs(30);

/// In packing order.
pub(super) fn requests<'a>(
    snapshot: &'a Snapshot,
    segment: &Segment<'a>,
    size: &Size,
    awaits_pods: bool,
) -> Vec<PodRequest<'a>> {
    let mut requests: Vec<_> =
        segment.pending.iter().map(|pod| PodRequest::pending(snapshot, *pod)).collect();
    // Once it is placed, the Pods to come only keep the nodes that it has.
    let is_kueues_to_say = !segment.is_placed && segment.is_placed_by_kueue();
    if !is_kueues_to_say && awaits_pods {
        let sorted = segment.pending.iter().map(|it| it.pod).chain(segment.placed.iter().map(|it| it.pod));
        let sorted: HashSet<_> = sorted.map(|pod| &pod.meta.uid).collect();
        let blocked =
            segment.counted.iter().filter(|it| it.pod.awaits_release() && !sorted.contains(&it.pod.meta.uid));
        requests.extend(blocked.map(|pod| PodRequest::blocked(snapshot, *pod, &segment.counted)));
        let is_direct = snapshot.driver() == Driver::Cliquet
            && segment.share.is_none()
            && segment.counted.iter().all(|it| it.annotated.is_direct());
        let missing = size.missing.iter();
        requests.extend(
            missing.map(|(likely, count)| PodRequest::missing(snapshot, likely.clone(), *count, is_direct)),
        );
    }
    requests.sort_by_cached_key(PodRequest::packing_order);
    requests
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
