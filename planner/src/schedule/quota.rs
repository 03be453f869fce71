//! A gang whose remaining Pods a ResourceQuota would refuse must not start.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::names::{GPU_DRIVER, TEMPLATE_CLASS};

use crate::gang::Segment;
use crate::model::{ALL_GPUS, Applicant, PodRequirements, VolumeClaim, devices_of};
use crate::placement::PodRequest;
use crate::snapshot::Snapshot;

const CLAIMS: &str = "count/resourceclaims.resource.k8s.io";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QuotaShortage {
    pub quota: String,
    pub resource: String,
    /// How many Pods have yet to be admitted.
    pub pods: usize,
    /// How many others exist, and lack the claim for their channel.
    pub claimless: usize,
    /// Where gangs keep each other waiting with their gated Pods: the one that should give way.
    pub to_suspend: Option<String>,
}

/// `segment` is one of the gang's that has pending Pods.
pub(super) fn quota_shortage<'r, 'a: 'r>(
    snapshot: &Snapshot,
    segment: &Segment,
    requests: impl Iterator<Item = &'r PodRequest<'a>>,
) -> Option<QuotaShortage> {
    let quotas = Some(snapshot.quotas_in(&segment.key.namespace)).filter(|all| !all.is_empty())?;
    let (mut applicants, mut claimless) = (Vec::new(), 0);
    for request in requests.filter(|request| !request.is_blocked) {
        let requirements = &*request.requirements;
        match request.pod {
            None => applicants.push(applicant(snapshot, requirements, request.count)),
            Some(it) if it.claim.or_else(|| snapshot.channel_claim(it.pod)).is_none() => {
                claimless += 1;
                let claims = vec![(CLAIMS.to_owned(), 1), (devices_of(TEMPLATE_CLASS), 1)];
                applicants.push(Applicant { requirements, pods: 0, claims });
            }
            Some(_) => {}
        }
    }
    let pods = applicants.iter().map(|it| it.pods).sum();
    if pods > 0 {
        applicants[0].claims.extend(storage_to_come(snapshot, segment));
    }
    let (quota, resource) = quotas
        .into_iter()
        .find_map(|quota| Some((quota.name.clone(), quota.shortage(&applicants)?.to_owned())))?;
    Some(QuotaShortage { quota, resource, pods, claimless, to_suspend: None })
}

/// Of the gangs that wait for one quota, that with the most Pods still to come should give way, or else the last.
///
/// Each shortage comes with its gang's namespace and title, in queue order.
pub(super) fn name_who_gives_way(shortages: Vec<(&str, String, &mut QuotaShortage)>) {
    let mut by_quota = BTreeMap::<_, Vec<_>>::new();
    for (namespace, title, shortage) in shortages {
        by_quota.entry((namespace, shortage.quota.clone())).or_default().push((title, shortage));
    }
    for rivals in by_quota.values_mut().filter(|all| all.iter().any(|(title, _)| *title != all[0].0)) {
        let last = rivals.iter().max_by_key(|(_, it)| it.pods + it.claimless).map(|(title, _)| title.clone());
        rivals.iter_mut().for_each(|(_, shortage)| shortage.to_suspend.clone_from(&last));
    }
}

/// Pods with a channel, and all their claims.
pub(crate) fn applicant<'r>(
    snapshot: &Snapshot,
    requirements: &'r PodRequirements,
    pods: usize,
) -> Applicant<'r> {
    let gpus = requirements.claims.iter().filter_map(|(_, it)| {
        Some(snapshot.wants(&requirements.namespace, it)?.gpus).filter(|it| *it != ALL_GPUS)
    });
    let is_other = |source| snapshot.wants(&requirements.namespace, source).is_some_and(|it| !it.has_channel);
    let other_claims = requirements.claims.iter().filter(|(_, source)| is_other(source)).count();
    let each = [
        (CLAIMS.to_owned(), 1 + other_claims as i64),
        (devices_of(TEMPLATE_CLASS), 1),
        (devices_of(GPU_DRIVER), gpus.fold(0, i64::saturating_add)),
    ];
    let claims = each.map(|(name, cost)| (name, cost.saturating_mul(pods as i64))).into();
    Applicant { requirements, pods, claims }
}

/// What the volume claims cost that the segment's StatefulSets have yet to make.
fn storage_to_come(snapshot: &Snapshot, segment: &Segment) -> Vec<(String, i64)> {
    let (namespace, mut costs) = (&segment.key.namespace, Vec::new());
    let ids: BTreeSet<_> = segment.pending.iter().filter_map(|it| it.pod.controller.as_ref()).collect();
    for set in ids.into_iter().filter_map(|id| snapshot.owner(namespace, id)) {
        let Some(role) = set.all_roles().next() else { continue };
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
