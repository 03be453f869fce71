//! Finds a domain's Pods, and sorts them: blocked, pending, or tied to a node.

use std::collections::HashSet;

use cliquet_api::driver::Driver;
use cliquet_api::names::{DIRECT_DEVICE, annotation};
use cliquet_api::reason::Reason;
use cliquet_api::words::listed;

use super::access::{node_access, still_on_nvidias_daemons};
use super::hand_written::{Portion, portions};
use super::numbering::Strays;
use super::pod_groups::PodGroups;
use super::runs::take_runs_in_turn;
use super::{AnnotatedPod, Chooser, ClaimRepair, NodeAccess, PlacedPod, Segment};
use crate::model::{Annotated, Claim, ClaimSource, CliqueId, Domain, Key, Pod};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::wait::WaitReason;

/// What a Pod may wait for among the other Pods of its workload. It is worked out once for all.
#[derive(Default)]
pub(super) struct Siblings<'a> {
    strays: Strays<'a>,
    pod_groups: PodGroups,
}

/// Those of one domain. `named` are segments that it is known to have had, and that are given even if they have no Pods.
pub(super) fn segments<'a>(
    snapshot: &'a Snapshot,
    key: Key,
    settings: &Settings,
    named: impl Iterator<Item = Key>,
    siblings: &mut Siblings<'a>,
) -> Vec<Segment<'a>> {
    let (domain, pods) = (snapshot.domain(&key), Vec::from_iter(snapshot.annotated_pods(&key)));
    if domain.is_some_and(|it| it.is_ours) && snapshot.stored_segments(&key).is_empty() {
        let whole = Portion { key, pods, ..Portion::default() };
        let gone = named.map(|key| Segment::empty(key, None));
        return [segment(snapshot, domain, whole, siblings)].into_iter().chain(gone).collect();
    }
    let named = named.chain(snapshot.stored_segments(&key)).collect();
    let all = portions(snapshot, settings, key, pods, named).into_iter();
    all.map(|portion| segment(snapshot, domain, portion, siblings)).collect()
}

fn segment<'a>(
    snapshot: &'a Snapshot,
    domain: Option<&'a Domain>,
    Portion { key, pods: annotated, users, share, announced }: Portion<'a>,
    siblings: &mut Siblings<'a>,
) -> Segment<'a> {
    let unstarted = || annotated.iter().copied().filter(|pod| pod.is_pending && pod.is_live());
    let domain = domain.filter(|_| share.is_some() || key.segment_name().is_none());
    let mut segment = Segment {
        needs_domain: unstarted().next().is_some(),
        stored_move: snapshot.move_of(&key),
        pods: annotated.clone(),
        share,
        announced,
        ..Segment::empty(key, domain)
    };
    let Some(domain) = domain else {
        if segment.key.name.is_empty() {
            segment.blocked.extend(unstarted().map(|pod| (pod, without_domain(snapshot, pod))));
        }
        return segment;
    };
    let left_behind = unstarted().next().and_then(|_| left_in_deleted_domain(snapshot, domain, &annotated));
    let migrating = unstarted().next().and_then(|_| still_on_nvidias_daemons(snapshot, domain));
    let mut wait_of = |pod: &'a Pod, annotated| {
        (left_behind.clone().filter(|_| pod.is_to_start()))
            .or_else(|| migrating.clone().filter(|_| pod.awaits_release()))
            .or_else(|| siblings.strays.wait_of(snapshot, pod, annotated))
            .or_else(|| siblings.pod_groups.wait_of(snapshot, pod))
    };
    if domain.is_ours || segment.key.segment_name().is_some() {
        annotated.iter().for_each(|pod| sort_annotated(snapshot, &mut segment, domain, pod, &mut wait_of));
    } else {
        let is_user = |pod: &Pod| snapshot.users(domain).any(|(_, user)| user.meta.uid == pod.meta.uid);
        segment.blocked.extend(unstarted().filter(|pod| !is_user(pod)).map(|pod| (pod, name_taken(domain))));
    }
    add_pods_of_schedulers(snapshot, &mut segment, domain, users.as_ref());
    find_clique(&mut segment, domain);
    segment.clique = segment.clique.or_else(|| clique_on_record(snapshot, &segment));
    if !segment.pending.is_empty() {
        take_runs_in_turn(snapshot, &mut segment);
    }
    let access = segment.placed.iter().map(|placed| {
        let annotated = placed.pod.annotated.as_deref().filter(|_| placed.chooser == Chooser::Scheduler);
        let wait = annotated.and_then(|annotated| wait_of(placed.pod, annotated));
        wait.map_or_else(|| node_access(snapshot, &segment, domain, placed), NodeAccess::Refused)
    });
    segment.access = access.collect();
    segment
}

fn without_domain(snapshot: &Snapshot, pod: &Pod) -> WaitReason {
    if !pod.has_opted_in() {
        let message = format!("the annotation {} was removed or broken after admission", annotation::INDEX);
        return WaitReason::new(Reason::NoDomain, message);
    }
    let is_missing = |name: &&str| snapshot.template(&Key::new(&pod.meta.key.namespace, name)).is_none();
    let message = match pod.requirements.templates().find(is_missing) {
        Some(name) => {
            format!("the ResourceClaimTemplate {name} does not exist, nor a ComputeDomain that names it")
        }
        None => "it claims from the template of a ComputeDomain that does not exist".to_owned(),
    };
    WaitReason::new(Reason::MissingClaim, message)
}

/// Their IMEX runs under the uid that has gone, and a new Pod's would never meet it.
fn left_in_deleted_domain(snapshot: &Snapshot, domain: &Domain, pods: &[&Pod]) -> Option<WaitReason> {
    let is_left = |pod: &&&Pod| {
        let claim = snapshot.channel_claim(pod).filter(|it| it.is_owned_by(&pod.meta));
        pod.is_live()
            && pod.started.is_some()
            && claim.and_then(Claim::domain).is_some_and(|uid| uid != &*domain.uid)
    };
    let names = Vec::from_iter(pods.iter().filter(is_left).map(|pod| &pod.meta.key.name));
    let message =
        || format!("the ComputeDomain was deleted under {}, and no new Pod can join those", listed(&names));
    (!names.is_empty()).then(|| WaitReason::new(Reason::DomainDeleted, message()))
}

fn name_taken(domain: &Domain) -> WaitReason {
    let message = format!(
        "the hand-written ComputeDomain {} has the name of this Pod's domain; remove it or use another index",
        domain.meta.key
    );
    WaitReason::new(Reason::NameTaken, message)
}

fn sort_annotated<'a>(
    snapshot: &'a Snapshot,
    segment: &mut Segment<'a>,
    domain: &Domain,
    pod: &'a Pod,
    wait_of: &mut impl FnMut(&'a Pod, &'a Annotated) -> Option<WaitReason>,
) {
    let Some(annotated) = pod.annotated.as_deref() else { return };
    let is_direct = annotated.is_direct();
    if !is_direct && annotated.gate.is_none() && annotated.released_to.is_none() {
        return;
    }
    // Until ours is its last gate, a Pod gets nothing of its own.
    let claim = match annotated.has_other_gates {
        true => Err(None),
        false => {
            usable_claim(snapshot, domain, pod, annotated, &mut segment.claim_repairs).and_then(|claim| {
                missing_input(snapshot, domain, pod)
                    .or_else(|| wait_of(pod, annotated))
                    .map_or(Ok(claim), |wait| Err(Some(wait)))
            })
        }
    };
    let sorted = AnnotatedPod { pod, annotated, claim: claim.as_ref().copied().unwrap_or_default() };
    if pod.is_live() && annotated.fixed_to.is_none() {
        segment.counted.push(sorted);
    }
    if let Err(wait) = claim {
        return segment.blocked.extend(wait.filter(|_| pod.is_live()).map(|wait| (pod, wait)));
    }
    let allocated =
        sorted.claim.and_then(|claim| claim.channel.as_ref()).map(|channel| channel.node.as_str());
    let chooser = if annotated.fixed_to.is_some() { Chooser::Creator } else { Chooser::Allocator };
    match annotated.fixed_to.as_deref().or(pod.bound_to.as_deref()).or(pod.pinned_to()).or(allocated) {
        Some(node_name) => segment.placed.push(PlacedPod {
            pod,
            node_name,
            node: snapshot.nodes.get(node_name),
            chooser,
            is_direct,
        }),
        None if pod.is_live() => segment.pending.push(sorted),
        None => {}
    }
}

/// A Pod's direct claim once it exists, or what to tell the Pod if it is unusable.
fn usable_claim<'a>(
    snapshot: &'a Snapshot,
    domain: &Domain,
    pod: &'a Pod,
    annotated: &'a Annotated,
    repairs: &mut Vec<ClaimRepair<'a>>,
) -> Result<Option<&'a Claim>, Option<WaitReason>> {
    let Some(ClaimSource::Named(name)) = &annotated.claim else {
        let claim =
            snapshot.channel_claim(pod).filter(|it| pod.awaits_release() && it.is_owned_by(&pod.meta));
        // Kubernetes makes it anew from the template.
        repairs.extend(claim.filter(|it| it.domain() != Some(&domain.uid)).map(ClaimRepair::Discard));
        return Ok(None);
    };
    if snapshot.driver() == Driver::Nvidia && pod.is_pending {
        let message = "it was admitted for Cliquet's own driver, and NVIDIA's cannot prepare its claim";
        return Err(Some(WaitReason::new(Reason::ClaimUnusable, message)));
    }
    let Some(claim) = snapshot.direct_claim(pod) else {
        repairs.extend(pod.is_live().then_some(ClaimRepair::Create { pod, name }));
        return Ok(None);
    };
    let problem = if !claim.is_owned_by(&pod.meta) {
        "belongs to something else"
    } else if claim.domain() != Some(&domain.uid) || (claim.meta.is_deleting && !claim.is_allocated) {
        repairs.extend(pod.awaits_release().then_some(ClaimRepair::Discard(claim)));
        "is being deleted, or is for an earlier ComputeDomain of this name"
    } else {
        return Ok(Some(claim));
    };
    Err(pod
        .is_pending
        .then(|| WaitReason::new(Reason::ClaimUnusable, format!("its ResourceClaim {name} {problem}"))))
}

/// A pin is final, so all that bears on a gated Pod's node must be known first.
fn missing_input(snapshot: &Snapshot, domain: &Domain, pod: &Pod) -> Option<WaitReason> {
    if !pod.awaits_release() {
        return None;
    }
    let namespace = &pod.meta.key.namespace;
    let template = &domain.spec.channel.resource_claim_template.name;
    let own = pod.requirements.claims.iter().position(|(_, source)| {
        pod.has_opted_in() && matches!(source, ClaimSource::Template(name, _) if name == template)
    });
    let mut others =
        pod.requirements.claims.iter().enumerate().filter(|(position, _)| Some(*position) != own);
    let of_claims = others.find_map(|(_, (entry, source))| {
        let (ClaimSource::Named(name) | ClaimSource::Template(name, _) | ClaimSource::Like(name)) = source;
        let Some(wants) = snapshot.wants(namespace, source) else {
            let message = format!("its claim {entry} needs {name}, which does not exist");
            return Some(WaitReason::new(Reason::MissingClaim, message));
        };
        let is_allocated =
            source.claim().and_then(|it| snapshot.claim(namespace, it)).is_some_and(|it| it.is_allocated);
        if let Some(class) = wants
            .devices
            .iter()
            .find_map(|it| snapshot.nodes.catalogue.missing_class(it))
            .filter(|_| !is_allocated)
        {
            let message = format!("its claim {entry} needs the DeviceClass {class}, which does not exist");
            return Some(WaitReason::new(Reason::MissingDeviceClass, message));
        }
        wants.has_channel.then(|| {
            let message =
                format!("its claim {entry} ({name}) asks for an IMEX channel too; remove it or the index");
            WaitReason::new(Reason::SecondChannel, message)
        })
    });
    of_claims.or_else(|| {
        let name =
            pod.requirements.volumes.iter().find(|name| snapshot.volume_claim(namespace, name).is_none())?;
        Some(WaitReason::new(
            Reason::MissingVolume,
            format!("its PersistentVolumeClaim {name} does not exist"),
        ))
    })
}

/// `only` has the uids of those that are in the segment, unless all are.
fn add_pods_of_schedulers<'a>(
    snapshot: &'a Snapshot,
    segment: &mut Segment<'a>,
    domain: &'a Domain,
    only: Option<&HashSet<&str>>,
) {
    for (claim, pod) in
        snapshot.users(domain).filter(|(_, pod)| only.is_none_or(|it| it.contains(&*pod.meta.uid)))
    {
        let is_listed = segment.placed.iter().any(|placed| placed.pod.meta.uid == pod.meta.uid);
        let Some(channel) = claim.channel.as_ref().filter(|_| !is_listed && !claim.consumers.is_empty())
        else {
            continue;
        };
        let (node, is_direct) = (snapshot.nodes.get(&channel.node), channel.device == DIRECT_DEVICE);
        segment.placed.push(PlacedPod {
            pod,
            node_name: &channel.node,
            node,
            chooser: Chooser::Scheduler,
            is_direct,
        });
    }
}

/// A domain records no clique for one of several segments, so while that has no Pod only its gang knows.
fn clique_on_record<'a>(snapshot: &'a Snapshot, segment: &Segment<'a>) -> Option<&'a CliqueId> {
    (!segment.is_sole() && !segment.announced.is_empty() && segment.stored_move.is_none()).then_some(())?;
    let place = snapshot.records_listing(&segment.key).find_map(|it| it.place_of(&segment.key))?;
    segment.held_nodes(snapshot).filter_map(|node| node.clique.as_ref()).find(|it| ***it == place.clique)
}

fn find_clique<'a>(segment: &mut Segment<'a>, domain: &'a Domain) {
    // Pods from before a hand-written domain opted in hold it to their clique, as ours do.
    let ties =
        |it: &&PlacedPod| it.is_ours_and_live() || (it.pod.is_live() && segment.key.segment_name().is_some());
    let (chosen, nodes) =
        (segment.chosen_clique(), segment.placed.iter().filter(ties).filter_map(|it| it.node));
    // The ledger still knows the clique of a node whose plugin is silent.
    let holders = nodes.clone().flat_map(|node| &node.holders);
    let held: Vec<_> =
        holders.filter(|it| it.uid == domain.uid && !it.is_leaving).map(|it| &it.clique).collect();
    // A Pod that runs is not given up for a choice that has come to nothing.
    let mut started = segment.placed.iter().filter(|it| it.is_ours_and_live() && it.pod.started.is_some());
    let running = started.find_map(|it| it.node?.clique.as_ref());
    let any = nodes.clone().find_map(|node| node.clique.as_ref());
    let clique =
        chosen.filter(|it| held.contains(it)).or(held.first().copied()).or(running).or(chosen).or(any);
    let is_placed =
        !held.is_empty() || clique.is_some_and(|clique| nodes.clone().any(|node| node.is_in(clique)));
    drop(nodes);
    (segment.clique, segment.is_placed) = (clique, is_placed);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{Cluster, key};
    use crate::model::Kind;

    #[test]
    fn pods_are_sorted_into_placed_pending_and_blocked() {
        let mut cluster = Cluster::new(&[2]);
        cluster
            .group("g", 4, 4, json!({}))
            .ledger("g", &["a1"])
            .claim("g", "g-0", Some("a1"))
            .claim("g", "g-1", None);
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]);
        cluster.put(Kind::Pod, "g-3", json!({"spec": {"volumes": volumes}}));
        let segment = segments(
            &cluster.snapshot,
            key("g"),
            &Settings::default(),
            std::iter::empty(),
            &mut Siblings::default(),
        )
        .remove(0);
        assert_eq!(Vec::from_iter(segment.placed.iter().map(|it| it.node_name)), ["a1"]);
        assert_eq!(Vec::from_iter(segment.pending.iter().map(|it| it.claim.is_some())), [true, false]);
        assert_eq!(
            Vec::from_iter(segment.blocked.iter().map(|(_, wait)| wait.reason)),
            [Reason::MissingVolume]
        );
        assert_eq!(
            (segment.counted.len(), segment.is_placed, segment.clique.map(|it| &**it)),
            (4, true, Some("a"))
        );
    }
}
