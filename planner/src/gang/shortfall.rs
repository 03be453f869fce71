//! Whether all of a segment's Pods have their nodes.

use super::{AnnotatedPod, NodeAccess, Segment, Size, size_of};
use crate::model::{Owner, Pod};
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shortfall {
    pub placed: usize,
    pub expected: usize,
}

/// Once some Pods have finished, only those that exist are expected. `turned_away` are those whose node a ledger has no place for.
pub(crate) fn shortfall(
    snapshot: &Snapshot,
    segment: &Segment,
    turned_away: usize,
    has_finished_pods: bool,
) -> Option<Shortfall> {
    segment.domain.filter(|domain| domain.is_ours || segment.key.segment_name().is_some())?;
    let is_due =
        |pod: &&Pod| pod.is_live() && pod.workload().is_none_or(|it| !segment.waiting_runs.contains(&it));
    let pods = segment.pods.iter().copied().filter(is_due);
    let pods = Vec::from_iter(
        pods.filter_map(|pod| Some(AnnotatedPod { pod, annotated: pod.annotated.as_ref()?, claim: None })),
    );
    let access = segment.placed.iter().zip(&segment.access);
    let placed =
        access.filter(|(it, access)| it.pod.is_live() && !matches!(access, NodeAccess::Refused(_))).count()
            - turned_away;
    // Every plan looks at the whole queue.
    if placed == 0 && !pods.is_empty() {
        return Some(Shortfall { placed, expected: pods.len() });
    }
    let size = if pods.is_empty() || segment.share.is_some() {
        Size::of(snapshot, segment)
    } else {
        size_of(snapshot, &pods)
    };
    let has_finished_pods =
        || has_finished_pods || pods.first().is_some_and(|it| has_finished_siblings(snapshot, it));
    let expected = match size.is_known && (placed >= size.expected || !has_finished_pods()) {
        true => size.expected,
        false => pods.len(),
    };
    (placed < expected).then_some(Shortfall { placed, expected })
}

/// A JobSet does not know of Pods that have finished, and its Job does.
pub(crate) fn has_finished_siblings(snapshot: &Snapshot, it: &AnnotatedPod) -> bool {
    let (namespace, position) = (&it.pod.meta.key.namespace, &it.annotated.position);
    let controller = it.pod.controller.iter().filter_map(|id| snapshot.owner(namespace, id));
    let nested = controller.flat_map(Owner::all_roles).filter(|role| role.is_nested);
    let own = snapshot
        .owner(namespace, &position.workload)
        .and_then(|owner| owner.all_roles().find(|it| it.is_at(position)));
    nested.chain(own).any(|role| role.has_finished_pods)
}
