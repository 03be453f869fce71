//! Creating and removing ComputeDomains and their claim templates, and waking the Pods that have waited for us.

use std::time::Duration;

use cliquet_api::driver::Driver;
use cliquet_api::names::DOMAIN_FINALIZER;
use cliquet_api::reason::Reason;
use cliquet_api::workloads::Registry;

use super::memory::Timer;
use crate::gang::{PlacedPod, Segment};
use crate::model::{Domain, Key, Kind, Template};
use crate::snapshot::Snapshot;
use crate::timers::Timers;
use crate::wait::WaitReason;
use crate::writes::{Purpose, Write, claims, delete, domains, drop_finalizer, pods};

/// An empty domain stays this long, so that a restarting job finds it again.
const LINGER: Duration = Duration::from_secs(15);
/// Time for a claim that was just made from the deleted template to show up.
const LAST_CALL: Duration = Duration::from_secs(1);
/// A label that NVIDIA's plugin has left for this long is leaked, and goes only with its domain.
const LABEL_IS_LEAKED: Duration = Duration::from_secs(300);
/// The controller manager's first retries are quick, and need no help.
const WAKE_AFTER: Duration = Duration::from_millis(500);
/// How far a node's clock may be behind the API server's.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

pub(super) fn keep_domain(
    snapshot: &Snapshot,
    workloads: Registry,
    segment: &Segment,
    writes: &mut Vec<Write>,
    timers: &mut Timers<Timer>,
) -> Result<(), WaitReason> {
    let Some(domain) = segment.domain else {
        writes.extend(
            (segment.needs_domain && !segment.key.name.is_empty())
                .then(|| domains::create(&segment.key, snapshot.driver())),
        );
        return Ok(());
    };
    // Here `inject` leaves it out of the release's next revision, and its Pods must not lose it.
    writes.extend(
        (domain.is_kept_by_helm == Some(false) && !domain.meta.is_deleting)
            .then(|| domains::keep_from_helm(domain)),
    );
    // A domain of ours goes on serving new Pods while it is being deleted, so that none is caught in between.
    let is_awaited = !segment.announced.is_empty()
        && (segment.needs_domain || snapshot.nodes_held_by(domain).next().is_some());
    let has_own_pods =
        domain.is_ours && (is_awaited || snapshot.annotated_pods(&segment.key).next().is_some());
    let is_used = has_own_pods || snapshot.users(domain).next().is_some();
    let has_lingered = domain.is_ours
        && !is_used
        && !may_be_named(snapshot, workloads, domain)
        && timers.has_held(Timer::Unused, LINGER);
    if snapshot.driver() == Driver::Nvidia {
        return keep_beside_nvidia(snapshot, domain, has_lingered, writes, timers);
    }
    let is_retiring = has_lingered || (domain.meta.is_deleting && !has_own_pods);
    let has_template = keep_template(snapshot, domain, !is_retiring, writes, timers);
    if !domain.meta.is_deleting && !domain.finalizers.iter().any(|name| name == DOMAIN_FINALIZER) {
        writes.push(domains::add_finalizer(domain));
    } else if is_retiring && !is_used && has_template != Ok(true) && timers.has_held(Timer::Closed, LAST_CALL)
    {
        writes.extend(retire(snapshot, domain));
    }
    has_template.map(drop)
}

/// NVIDIA's controller keeps the finalizer and the template, and stops IMEX as soon as the domain is deleted.
fn keep_beside_nvidia(
    snapshot: &Snapshot,
    domain: &Domain,
    has_lingered: bool,
    writes: &mut Vec<Write>,
    timers: &mut Timers<Timer>,
) -> Result<(), WaitReason> {
    let is_unused =
        has_lingered && !domain.meta.is_deleting && snapshot.nodes_held_by(domain).next().is_none();
    let is_listed = || snapshot.ledgers_of(&domain.meta.key).next().is_some();
    if is_unused && (!is_listed() || timers.has_held(Timer::Labelled, LABEL_IS_LEAKED)) {
        writes.push(delete(Purpose::DeleteDomain, Kind::ComputeDomain, &domain.meta));
    }
    match snapshot.template(&domain.template_key()) {
        Some(template) if template.made_for.is_none() => return Err(template_taken(&template.meta.key)),
        Some(template) => writes.extend(wake_claimless(snapshot, domain, template, timers)),
        None => {}
    }
    Ok(())
}

fn template_taken(key: &Key) -> WaitReason {
    let message = format!("the ResourceClaimTemplate {key} exists, and was not made for this ComputeDomain");
    WaitReason::new(Reason::TemplateTaken, message)
}

/// The next step in removing an unused domain.
fn retire(snapshot: &Snapshot, domain: &Domain) -> Vec<Write> {
    // Kubernetes overlooks the direct claims of a Pod that came and went while the controller manager's watch was
    // down, until they change or its back-off of up to 1,000 s ends.
    let direct = snapshot.claims_for(domain).filter(|claim| claim.domain_name.is_some());
    let sweep = direct.filter_map(|claim| match claim.meta.is_deleting {
        false => Some(claims::delete(claim)),
        true => claim.is_allocated.then(|| claims::deallocate(claim)),
    });
    let mut writes: Vec<_> = sweep.collect();
    if writes.is_empty() {
        writes.extend(match domain.meta.is_deleting {
            false => Some(delete(Purpose::DeleteDomain, Kind::ComputeDomain, &domain.meta)),
            true => drop_finalizer(Kind::ComputeDomain, &domain.meta, &domain.finalizers),
        });
    }
    writes
}

/// Whether a workload may still name a domain from `inject`. Whoever applies it would only put it back.
fn may_be_named(snapshot: &Snapshot, workloads: Registry, domain: &Domain) -> bool {
    let Key { namespace, name } = &domain.meta.key;
    let is_watched = |kind: &str| workloads.sized().any(|it| it.name == kind);
    domain.injected_for.as_ref().is_some_and(|kinds| {
        // No upgrade removes one that is kept, so it cannot be left to Helm.
        (!kinds.split(',').all(is_watched) && domain.is_kept_by_helm.is_none())
            || snapshot.owners_in(namespace).iter().any(|owner| owner.injected.contains(name))
    })
}

/// Returns whether the domain's own template exists.
fn keep_template(
    snapshot: &Snapshot,
    domain: &Domain,
    is_wanted: bool,
    writes: &mut Vec<Write>,
    timers: &mut Timers<Timer>,
) -> Result<bool, WaitReason> {
    let key = domain.template_key();
    let Some(template) = snapshot.template(&key) else {
        writes.extend(is_wanted.then(|| domains::create_template(domain, &key)));
        return Ok(false);
    };
    let is_own = template.made_for.as_ref() == Some(&domain.uid);
    let is_left_over = template.made_for.as_ref().is_some_and(|uid| snapshot.domain_by_uid(uid).is_none());
    if template.meta.is_deleting {
        // Templates that NVIDIA's controller made have its finalizer.
        let release = drop_finalizer(Kind::ResourceClaimTemplate, &template.meta, &template.finalizers);
        let is_held = release.is_some();
        writes.extend(release);
        return Ok(is_own && is_held);
    } else if (is_own && !is_wanted) || is_left_over {
        writes.push(delete(Purpose::DeleteTemplate, Kind::ResourceClaimTemplate, &template.meta));
    } else if is_own {
        writes.extend(wake_claimless(snapshot, domain, template, timers));
    } else {
        timers.include_in_next_plan();
        return Err(template_taken(&key));
    }
    Ok(is_own)
}

/// The controller manager backs off for up to 1,000 s from a Pod whose template was missing.
fn wake_claimless(
    snapshot: &Snapshot,
    domain: &Domain,
    template: &Template,
    timers: &mut Timers<Timer>,
) -> Vec<Write> {
    let cause = &template.meta.uid;
    // A Pod whose segment is moving keeps its fence, and is woken afterwards.
    let late = snapshot
        .awaiting_template(&template.meta.key)
        .filter(|pod| snapshot.driver() == Driver::Cliquet || pod.annotated.is_some())
        .filter(|pod| pod.is_live() && !pod.was_woken_for(cause) && !pod.has_move_fence_of(domain));
    let due = late.filter(|pod| timers.has_held(Timer::Claimless(pod.meta.uid.clone()), WAKE_AFTER));
    due.map(|pod| pods::wake(pod, cause)).collect()
}

/// Kubelet retries a failed Prepare after a minute, or as soon as the Pod changes.
pub(super) fn wake_unblocked(PlacedPod { pod, node, .. }: &PlacedPod) -> Option<Write> {
    let is_waiting = pod.bound_to.is_some() && pod.is_live() && pod.started.is_none();
    let time = node.filter(|_| is_waiting)?.fabric.as_ref()?.unblocked_at.as_ref()?.0;
    let cause = time.to_string();
    (pod.created <= time + CLOCK_SKEW && !pod.was_woken_for(&cause)).then(|| pods::wake(pod, &cause))
}
