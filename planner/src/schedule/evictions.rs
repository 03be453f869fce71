//! Seeing a preemption through, over several plans.

use std::time::Duration;

use jiff::Timestamp;

use super::Victim;
use super::memory::{Notes, PendingVictims, Timer};
use crate::gang::Segment;
use crate::snapshot::Snapshot;
use crate::timers::Timers;

/// Evictions that have not happened by now are decided afresh.
const EVICTION_LIMIT: Duration = Duration::from_secs(30);

pub(super) fn begin_eviction(victims: &[Victim], now: Timestamp) -> PendingVictims {
    let pods = victims.iter().flat_map(|victim| &victim.pods);
    PendingVictims {
        pods: pods.map(|pod| (pod.meta.key.clone(), pod.meta.uid.clone())).collect(),
        domains: victims.iter().flat_map(|victim| &victim.domains).map(|domain| domain.uid.clone()).collect(),
        decided: now,
    }
}

/// The Pods that are still to be evicted for a segment, by their domains.
pub(super) fn continue_eviction<'a>(
    snapshot: &'a Snapshot,
    segment: &Segment,
    notes: &mut Notes,
    timers: &mut Timers<Timer>,
) -> Vec<Victim<'a>> {
    let Some(pending) = notes.pending_victims.take() else { return Vec::new() };
    let pods =
        pending.pods.iter().filter_map(|(key, uid)| snapshot.pod(key).filter(|pod| pod.meta.uid == *uid));
    let remaining: Vec<_> = pods.filter(|pod| pod.is_live()).collect();
    let is_moot = segment.pending.is_empty() && remaining.len() == pending.pods.len();
    if remaining.is_empty() || is_moot || timers.has_passed(pending.decided + EVICTION_LIMIT) {
        return Vec::new();
    }
    let domains = pending.domains.iter().filter_map(|uid| snapshot.domain_by_uid(uid));
    let mut victims =
        Vec::from_iter(domains.map(|domain| Victim { domains: vec![domain], pods: Vec::new() }));
    for pod in remaining {
        match snapshot.domain_of(pod).and_then(|domain| victims.iter_mut().find(|it| it.has(&domain.uid))) {
            Some(victim) => victim.pods.push(pod),
            None => victims.push(Victim { domains: Vec::new(), pods: vec![pod] }),
        }
    }
    notes.pending_victims = Some(pending);
    timers.include_in_next_plan();
    victims
}
