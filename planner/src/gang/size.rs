//! How large a group is going to be, and what its missing Pods will look like.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use cliquet_api::domain::{first_rank_of, segment};
use cliquet_api::intent::{Intent, MAX_GROUP_SIZE, Scope};
use cliquet_api::workloads::WorkloadId;

use super::pod_groups::share_of_domain;
use super::volumes::with_volumes;
use super::{AnnotatedPod, Segment, Size, binding_group};
use crate::model::{ClaimSource, Owner, OwnerRole, PodRequirements};
use crate::snapshot::Snapshot;

impl Size {
    pub fn of<'a>(snapshot: &'a Snapshot, segment: &Segment<'a>) -> Self {
        if let Some(share) = &segment.share {
            return share.size.clone();
        } else if segment.announced.is_empty() {
            return size_of(snapshot, &segment.counted);
        }
        let announced = segment.announced.iter();
        Self {
            missing: announced.clone().map(|it| (it.requirements.clone(), it.count)).collect(),
            expected: announced.clone().map(|it| it.count).sum(),
            promised: announced.filter(|it| it.is_staged).map(|it| it.count).sum(),
            is_known: true,
            ..Self::default()
        }
    }

    pub(super) fn missing_count(&self) -> usize {
        self.missing.iter().map(|(_, count)| count).sum()
    }

    pub(super) fn resize_missing(&mut self, mut left: usize, further: impl FnOnce() -> PodRequirements) {
        if left > self.missing_count() {
            self.missing.push((further().into(), usize::MAX));
        }
        self.missing.retain_mut(|(_, count)| {
            *count = left.min(*count);
            left -= *count;
            *count > 0
        });
    }
}

/// Where the number of some of a group's Pods comes from.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Source<'a> {
    /// An owner's unit and role.
    Role(&'a WorkloadId, &'a str, &'a str),
    /// The Pods of one unit and replica themselves.
    Stated(&'a WorkloadId, &'a str, &'a str),
    Controller(&'a WorkloadId),
    PodGroup,
}

struct Share<'a> {
    expected: u32,
    is_one_replica: bool,
    is_staged: bool,
    role: Option<(&'a Owner, &'a OwnerRole)>,
    seen: Vec<AnnotatedPod<'a>>,
}

/// The part of its workload that a Pod's domain takes in.
#[derive(Clone, Copy)]
struct Extent<'a> {
    intent: &'a Intent,
    segment: Option<u32>,
    extra_leaders: u32,
}

impl<'a> Extent<'a> {
    fn of(AnnotatedPod { annotated, .. }: AnnotatedPod<'a>) -> Self {
        let segment = segment(&annotated.intent, &annotated.position).unwrap_or_default();
        Self { intent: &annotated.intent, segment, extra_leaders: annotated.position.extra_leaders }
    }

    fn is_one_replica(self) -> bool {
        self.intent.scope == Scope::Replica || self.segment.is_some()
    }

    fn is_namespace(self) -> bool {
        self.intent.scope == Scope::Namespace && self.segment.is_none()
    }

    fn takes(self, role: &OwnerRole) -> bool {
        self.intent.names_domains_as(&role.intent)
    }

    fn pods_of(self, role: &OwnerRole) -> u32 {
        self.count(role.numbering.first_rank.unwrap_or(0), role.numbering.ordinals).min(role.pods)
    }

    fn first_rank(self) -> u32 {
        self.segment.map_or(0, |segment| first_rank_of(segment, self.intent, self.extra_leaders))
    }

    /// How many of these ranks are in the domain.
    fn count(self, first: u32, pods: u32) -> u32 {
        let Some(segment) = self.segment else { return pods };
        let [start, end] =
            [segment, segment.saturating_add(1)].map(|it| first_rank_of(it, self.intent, self.extra_leaders));
        first.saturating_add(pods).min(end).saturating_sub(first.max(start))
    }
}

pub(crate) fn size_of<'a>(snapshot: &'a Snapshot, pods: &[AnnotatedPod<'a>]) -> Size {
    let Some(first) = pods.first() else { return Size::default() };
    let (namespace, extent) = (&first.pod.meta.key.namespace, Extent::of(*first));
    let mut size = Size { is_known: true, may_grow: extent.is_namespace(), ..Size::default() };
    let mut shares = BTreeMap::new();
    let workload = &first.annotated.position.workload;
    let owners = match extent.is_namespace() {
        true => snapshot.owners_in(namespace),
        false => snapshot.owner(namespace, workload).into_iter().collect(),
    };
    for owner in owners {
        let before = shares.len();
        let has_begun = |role: &OwnerRole| {
            pods.iter()
                .map(|it| &it.annotated.position)
                .any(|it| it.workload == owner.id && it.unit == role.unit)
        };
        let is_due = |(_, share): &(_, Share)| {
            share.role.is_none_or(|(_, role)| !(role.is_on_demand || owner.is_run) || has_begun(role))
        };
        shares.extend(roles(owner, extent, &first.annotated.position.unit).filter(is_due));
        size.is_from_helm |= owner.is_from_helm && shares.len() > before;
    }
    let group = binding_group(snapshot, first.pod).map(|group| share_of_domain(snapshot, &group, first.pod));
    let of_group =
        |it: &AnnotatedPod| Some((Source::PodGroup, group.filter(|_| it.pod.group == first.pod.group)?));
    for it in pods {
        let own = &it.annotated.position;
        let by_role = Source::Role(&own.workload, &own.unit, &own.role);
        let share = match shares.entry(by_role) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(_) => fallback(snapshot, *it).or_else(|| of_group(it)).map(|(source, expected)| {
                shares.entry(source).or_insert(Share {
                    expected,
                    is_one_replica: true,
                    is_staged: is_staged(snapshot, *it),
                    role: None,
                    seen: Vec::new(),
                })
            }),
        };
        match share {
            Some(share) => {
                // A JobSet does not know how many of a Job's Pods have succeeded, and the Job does.
                let is_nested = |job: &WorkloadId| job.kind == "Job" && *job != own.workload;
                if share.is_one_replica && it.pod.controller.as_ref().is_some_and(is_nested) {
                    let job = controller_role(snapshot, *it).filter(|job| job.is_nested);
                    share.expected = job.map_or(share.expected, |job| share.expected.min(job.pods));
                }
                share.seen.push(*it);
            }
            None => size.is_known = false,
        }
    }

    // A Pod that exists has been through admission, and so shows more than its template.
    let sibling = |it: &AnnotatedPod| likely_sibling(snapshot, *it, pods);
    for share in shares.values().filter(|share| share.expected as usize > share.seen.len()) {
        let newest = share.seen.iter().max_by_key(|it| it.pod.created);
        let room = (MAX_GROUP_SIZE as usize).saturating_sub(size.missing_count());
        let count = (share.expected as usize - share.seen.len()).min(room);
        let likely = newest.map(sibling).or_else(|| {
            let ((_, role), leader) = (share.role?, &*first.pod.requirements);
            let mut likely = role.requirements.tolerating_as(Some(leader));
            // Its controller will send it after the leader.
            if role.is_exclusive {
                (likely.labels, likely.affinity) = (leader.labels.clone(), leader.affinity.clone());
            }
            Some(likely)
        });
        let Some(likely) = likely.filter(|_| count > 0) else { continue };
        match share.role {
            Some(role) => {
                let is_free = |ordinal: &u32| {
                    share.seen.iter().all(|it| it.annotated.position.ordinal != Some(*ordinal))
                };
                let first = role.1.numbering.first_ordinal.saturating_add(extent.first_rank());
                size.missing.extend(with_volumes(role, likely, (first..u32::MAX).filter(is_free), count));
            }
            None => size.missing.push((likely.into(), count)),
        }
    }
    size.expected = shares.values().map(|share| share.expected as usize).sum();
    let released = |share: &Share| share.seen.iter().filter(|it| !it.annotated.has_other_gates).count();
    // An owner with no Pod at all may be unable to make any.
    let has_begun = |source: &Source| match source {
        Source::Role(owner, ..) => pods.iter().any(|it| it.annotated.position.workload == **owner),
        _ => true,
    };
    let staged = shares.iter().filter(|(source, share)| share.is_staged && has_begun(source));
    size.promised = staged.map(|(_, share)| (share.expected as usize).saturating_sub(released(share))).sum();
    if let Some(declared) = pods.iter().filter_map(|it| it.annotated.intent.size).max() {
        // With segments, a size above theirs can only be that of the whole workload.
        let is_whole = extent.intent.segment_size.is_some_and(|segment| declared > segment);
        let count = if is_whole { extent.count(0, declared) } else { declared };
        let largest = || {
            pods.iter()
                .max_by_key(|it| snapshot.demand_of(&it.pod.requirements, |_| true).bulk())
                .unwrap_or(first)
        };
        size.resize_missing((count as usize).saturating_sub(pods.len()), || sibling(largest()));
        (size.expected, size.is_known, size.may_grow) = (count as usize, true, false);
    }
    size
}

/// What another Pod like this one of `pods` will ask for.
pub(crate) fn likely_sibling(
    snapshot: &Snapshot,
    model: AnnotatedPod,
    pods: &[AnnotatedPod],
) -> PodRequirements {
    let mut likely = model.pod.requirements.sibling(model.pod.pinned_to());
    let others = pods.iter().filter(|it| it.pod.meta.uid != model.pod.meta.uid);
    let ids = model.pod.controller.iter().chain([&model.annotated.position.workload]);
    let roles = ids.filter_map(|id| snapshot.owner(&likely.namespace, id)).flat_map(Owner::all_roles);
    let templates = roles.map(|role| &*role.requirements);
    for (entry, source) in &mut likely.claims {
        let ClaimSource::Named(own) = source else { continue };
        let of_others =
            others.clone().map(|it| &*it.pod.requirements).chain(templates.clone()).flat_map(|it| &it.claims);
        let names = of_others.filter_map(|(its_entry, source)| match source {
            ClaimSource::Named(name) if its_entry == entry => Some(name),
            _ => None,
        });
        // A claim that another Pod or a template names is one for all. Otherwise each has its own, and this one's may not exist yet.
        if !names.clone().any(|name| name == own) {
            let exists = |name: &&String| snapshot.claim(&likely.namespace, name).is_some();
            let like = [&*own].into_iter().chain(names).find(exists).unwrap_or(own).clone();
            *source = ClaimSource::Like(like);
        }
    }
    likely
}

fn roles<'a>(
    owner: &'a Owner,
    extent: Extent<'a>,
    unit: &'a str,
) -> impl Iterator<Item = (Source<'a>, Share<'a>)> {
    let taken = owner.roles.iter().filter(move |role| !role.is_nested && extent.takes(role));
    taken.filter(move |role| !extent.is_one_replica() || role.unit == unit).map(move |role| {
        let replicas = if extent.is_one_replica() { 1 } else { role.replicas };
        let expected = extent.pods_of(role).saturating_mul(replicas);
        (
            Source::Role(&owner.id, &role.unit, &role.name),
            Share {
                expected,
                is_one_replica: replicas == 1,
                is_staged: owner.is_staged,
                role: Some((owner, role)),
                seen: Vec::new(),
            },
        )
    })
}

fn is_staged(snapshot: &Snapshot, it: AnnotatedPod) -> bool {
    let (namespace, mut owners) = (&it.pod.meta.key.namespace, it.pod.controller.iter());
    owners.any(|it| snapshot.owner(namespace, it).is_some_and(|owner| owner.is_staged))
}

fn controller_role<'a>(snapshot: &'a Snapshot, it: AnnotatedPod) -> Option<&'a OwnerRole> {
    let controller = it.pod.controller.as_ref()?;
    snapshot.owner(&it.pod.meta.key.namespace, controller)?.roles.first().filter(|role| !role.is_on_demand)
}

/// For a Pod whose top-level owner cannot be read: what it states, its controller's size, or a full segment.
fn fallback<'a>(snapshot: &'a Snapshot, it: AnnotatedPod<'a>) -> Option<(Source<'a>, u32)> {
    let (own, extent) = (&it.annotated.position, Extent::of(it));
    let stated = Source::Stated(&own.workload, &own.unit, &own.replica);
    if let Some(size) = own.stated_size {
        return Some((stated, extent.count(0, size)));
    }
    let by_controller = it.pod.controller.as_ref().and_then(|controller| {
        let role = controller_role(snapshot, it)?;
        // An owner of the same kind whose role is not ours has moved on to another index.
        let pods = if extent.takes(role) { extent.pods_of(role) } else { 0 };
        Some((Source::Controller(controller), pods))
    });
    by_controller.or(extent.intent.segment_size.map(|size| (stated, size)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{Cluster, containers};
    use crate::model::Kind;

    #[test]
    fn the_rest_of_a_stated_size_is_one_entry_like_the_largest_pod() {
        let mut cluster = Cluster::new(&[]);
        let metadata = json!({"annotations": {cliquet_api::names::annotation::SIZE: "5000"}});
        cluster.group("g", 2, 1, json!({}));
        cluster.put(Kind::Pod, "g-0", json!({"metadata": metadata, "spec": {"containers": containers(3)}}));
        let size = size_of(&cluster.snapshot, &cluster.segment("g").counted);
        let missing =
            size.missing.iter().map(|(likely, count)| (likely.demand.get(cliquet_api::names::GPU), *count));
        assert_eq!((size.is_known, Vec::from_iter(missing)), (true, vec![(3, 4998)]));
    }

    #[test]
    fn a_claim_that_two_pods_share_is_shared_by_the_next_and_any_other_is_copied() {
        let mut cluster = Cluster::new(&[]);
        cluster.group("g", 2, 0, json!({}));
        for pod in ["g-0", "g-1"] {
            let claims = [(cliquet_api::names::POD_CLAIM, pod), ("own", pod), ("common", "all")];
            let claims = claims.map(|(entry, claim)| json!({"name": entry, "resourceClaimName": claim}));
            cluster.put(Kind::Pod, pod, json!({"spec": {"resourceClaims": claims}}));
        }
        let pods = cluster.segment("g").counted;
        let sources = Vec::from_iter(
            likely_sibling(&cluster.snapshot, pods[0], &pods).claims.iter().map(|it| it.1.clone()),
        );
        assert_eq!(sources, [ClaimSource::Like("g-0".into()), ClaimSource::Named("all".into())]);
    }
}
