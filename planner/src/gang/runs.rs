//! The runs of a CronJob, which share a domain if they have only an index. Each starts whole, and they start in turn.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::reason::Reason;
use cliquet_api::workloads::WorkloadId;

use super::{AnnotatedPod, Segment};
use crate::model::Pod;
use crate::snapshot::Snapshot;
use crate::wait::WaitReason;

/// Blocks the Pods of every run that has yet to start, but for the next.
pub(super) fn take_runs_in_turn<'a>(snapshot: &'a Snapshot, segment: &mut Segment<'a>) {
    let workload_of = |it: &AnnotatedPod<'a>| &it.annotated.position.workload;
    let mut waiting = BTreeMap::<&WorkloadId, _>::new();
    for it in &segment.pending {
        waiting
            .entry(workload_of(it))
            .and_modify(|since| *since = it.pod.created.min(*since))
            .or_insert(it.pod.created);
    }
    let started = BTreeSet::from_iter(
        segment.placed.iter().map(|it| it.pod).filter(|pod| pod.is_live()).filter_map(Pod::workload),
    );
    let is_new_run = |id: &&WorkloadId| {
        !started.contains(id) && snapshot.owner(&segment.key.namespace, id).is_some_and(|owner| owner.is_run)
    };
    let (mut runs, others): (Vec<_>, Vec<_>) = waiting.keys().copied().partition(is_new_run);
    runs.sort_by_key(|id| waiting[id]);
    // What runs already gets its replacements first.
    let replacing = others.first().filter(|_| segment.is_placed);
    let Some(next) = replacing.or(runs.first()).copied() else { return };
    let is_later = |it: &AnnotatedPod<'a>| workload_of(it) != next && runs.contains(&workload_of(it));
    let message = format!("the {} {} is in the same domain, and goes first", next.kind, next.name);
    let later = segment.pending.extract_if(.., |it| is_later(it));
    segment.blocked.extend(later.map(|it| (it.pod, WaitReason::new(Reason::EarlierRun, &message))));
    segment.counted.retain(|it| !is_later(it));
    segment.starts_run = segment.is_placed && runs.contains(&next);
    runs.retain(|run| segment.is_placed || *run != next);
    segment.waiting_runs = runs;
}
