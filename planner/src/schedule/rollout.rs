//! Updates of a workload that wait for room which only their own progress would free.

use cliquet_api::workloads::WorkloadId;

use super::victims::{Victim, gone};
use crate::capacity::When;
use crate::gang::{Segment, Size};
use crate::model::{Key, Pod};
use crate::placement::Search;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StuckRollout {
    pub workload: WorkloadId,
    /// Its Pods in the domain that its template named before. With none, it waits for room to surge.
    pub outdated: Vec<String>,
}

/// For pending Pods that fit nowhere.
pub(super) fn stuck_rollout(search: &Search, segment: &Segment, size: &Size) -> Option<StuckRollout> {
    let (snapshot, new) = (search.snapshot(), segment.pending.first()?.annotated);
    let (position, namespace) = (&new.position, &segment.key.namespace);
    let stuck = |outdated| StuckRollout { workload: position.workload.clone(), outdated };
    if segment.is_placed {
        let is_surge = size.is_known && segment.counted.len() > size.expected;
        return (is_surge && snapshot.owner(namespace, &position.workload)?.needs_surge)
            .then(|| stuck(Vec::new()));
    }
    let is_outdated = |pod: &&Pod| {
        // One that claims a hand-written domain is from before the index.
        let is_alike = pod.annotated.as_deref().is_none_or(|old| {
            (&old.position.unit, &old.position.role) == (&position.unit, &position.role)
                && !old.intent.names_domains_as(&new.intent)
        });
        is_alike && pod.is_live() && pod.node().is_some() && pod.workload() == Some(&position.workload)
    };
    let mut pods = snapshot.pods_of_workload(Key::new(namespace, &position.workload.name), &position.replica);
    pods.retain(|pod| is_outdated(pod) && snapshot.domain_of(pod).is_some());
    pods.first()?;
    let ended = Victim { domains: pods.iter().filter_map(|pod| snapshot.domain_of(pod)).collect(), pods };
    search.best(When::After(&gone([&ended])))?;
    Some(stuck(ended.pods.iter().map(|pod| pod.meta.key.name.clone()).collect()))
}
