//! Whether a segment may preempt. Victims lose their work, so it must be sure to use their room.

use std::collections::BTreeSet;

use cliquet_api::names::{DIRECT_CLASS, GPU_DRIVER, TEMPLATE_CLASS};

use crate::gang::{AnnotatedPod, Segment};
use crate::model::{ALL_GPUS, Applicant, PodRequirements, VolumeClaim};
use crate::placement::{AvoidedNode, PodRequest, Search};
use crate::snapshot::Snapshot;

/// Why nobody is preempted for it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PreemptionBar {
    TurnedOff,
    PolicyNever,
    /// The scheduler has refused nodes that seemed to fit.
    WronglyPinned,
    /// This many of its Pods are blocked or missing, and no owner is known to bring them.
    AbsentPods(usize),
    MixedPriorityClasses,
    ClaimsNotMade,
    Quota {
        name: String,
        resource: String,
        pods: usize,
    },
    WouldNotHelp,
    /// The search for victims was cut off.
    SearchLimit,
    DisruptionBudget,
}

/// `promised` is how many more Pods its owners make in stages.
pub(super) fn bar_to_preemption(
    segment: &Segment,
    search: &Search,
    promised: usize,
    needs_claims: bool,
) -> Option<PreemptionBar> {
    let (trial, pending) = (search.base.trial, || segment.pending.iter());
    let absent = || search.requests.iter().copied().filter(|request| request.pod.is_none());
    let absent_count: usize = absent().map(|request| request.count).sum();
    let has_own_class = |request: &PodRequest| {
        pending().any(|it| class_of(&it.pod.requirements) == class_of(&request.requirements))
    };
    Some(if !trial.capacity.settings.preemption {
        PreemptionBar::TurnedOff
    } else if !pending().all(|it| it.pod.may_preempt) {
        PreemptionBar::PolicyNever
    } else if trial.avoided.iter().any(|(_, why)| *why == AvoidedNode::Refused) {
        PreemptionBar::WronglyPinned
    } else if absent_count > promised {
        PreemptionBar::AbsentPods(absent_count - promised)
    } else if !absent().all(has_own_class) {
        PreemptionBar::MixedPriorityClasses
    } else if needs_claims && !pending().all(has_its_claims) {
        PreemptionBar::ClaimsNotMade
    } else {
        return quota_shortage(search.snapshot(), segment, absent().filter(|request| !request.is_blocked));
    })
}

fn quota_shortage<'r, 'a: 'r>(
    snapshot: &Snapshot,
    segment: &Segment,
    unmade: impl Iterator<Item = &'r PodRequest<'a>>,
) -> Option<PreemptionBar> {
    let mut applicants: Vec<_> = unmade.map(|request| applicant(snapshot, request)).collect();
    applicants.first_mut()?.claims.extend(storage_to_come(snapshot, segment));
    let quotas = snapshot.quotas_in(&segment.key.namespace);
    let (quota, resource) =
        quotas.into_iter().find_map(|quota| Some((quota, quota.shortage(&applicants)?)))?;
    let pods = applicants.iter().map(|it| it.pods).sum();
    Some(PreemptionBar::Quota { name: quota.name.clone(), resource: resource.to_owned(), pods })
}

fn applicant<'r>(snapshot: &Snapshot, request: &'r PodRequest) -> Applicant<'r> {
    let requirements = &*request.requirements;
    let gpus = requirements.claims.iter().filter_map(|(_, it)| {
        Some(snapshot.wants(&requirements.namespace, it)?.gpus).filter(|it| *it != ALL_GPUS)
    });
    let channel = if request.is_direct { DIRECT_CLASS } else { TEMPLATE_CLASS };
    let devices = |class: &str| format!("{class}.deviceclass.resource.k8s.io/devices");
    let each = [
        ("count/resourceclaims.resource.k8s.io".to_owned(), 1 + requirements.claims.len() as i64),
        (devices(channel), 1),
        (devices(GPU_DRIVER), gpus.fold(0, i64::saturating_add)),
    ];
    let claims = each.map(|(name, cost)| (name, cost.saturating_mul(request.count as i64))).into();
    Applicant { requirements, pods: request.count, claims }
}

/// What the volume claims cost that the segment's StatefulSets have yet to make.
fn storage_to_come(snapshot: &Snapshot, segment: &Segment) -> Vec<(String, i64)> {
    let (namespace, mut costs) = (&segment.key.namespace, Vec::new());
    let ids: BTreeSet<_> = segment.pending.iter().filter_map(|it| it.pod.controller.as_ref()).collect();
    for set in ids.into_iter().filter_map(|id| snapshot.owner(namespace, id)) {
        let Some(role) = set.roles.first() else { continue };
        for VolumeClaim { name, class, bytes, .. } in &set.volume_claims {
            let prefix = format!("{name}-{}-", set.id.name);
            let ordinals =
                role.numbering.first_ordinal..role.numbering.first_ordinal.saturating_add(role.pods);
            let made = snapshot
                .volume_claims_in(namespace)
                .filter_map(|it| it.name.strip_prefix(&prefix)?.parse().ok());
            let count =
                i64::from(role.pods) - made.filter(|ordinal| ordinals.contains(ordinal)).count() as i64;
            costs.push(("count/persistentvolumeclaims".to_owned(), count));
            for prefix in [String::new(), format!("{class}.storageclass.storage.k8s.io/")] {
                costs.push((format!("{prefix}persistentvolumeclaims"), count));
                costs.push((format!("{prefix}requests.storage"), bytes.saturating_mul(count)));
            }
        }
    }
    costs
}

fn class_of(requirements: &PodRequirements) -> Option<&str> {
    requirements.billing.as_ref().map(|it| it.priority_class.as_str())
}

/// A quota may refuse a claim long after it has admitted the Pod.
fn has_its_claims(it: &AnnotatedPod) -> bool {
    it.pod.claims().all(|source| source.claim().is_some())
        && (it.claim.is_some() || !it.annotated.is_direct())
}
