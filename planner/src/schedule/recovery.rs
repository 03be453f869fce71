//! Pods that are tied to a node: keeps their room, or gives up on one that can never start there.

use std::time::Duration;

use cliquet_api::driver::Driver;
use cliquet_api::reason::Reason;

use super::memory::{Notes, Timer};
use super::node_quota::ClosedNodes;
use super::{Decision, Guard, PlacedDecision, Recovery};
use crate::capacity::{Capacity, IncomingPod, Reservation, When};
use crate::gang::{Chooser, NodeAccess, PlacedPod, binding_group};
use crate::model::{Domain, Pod, PodRequirements};
use crate::placement::AvoidedNode;
use crate::snapshot::NodeInfo;
use crate::timers::Timers;
use crate::wait::WaitReason;

/// A node that another domain is leaving is usually free sooner than this.
const WORTH_TELLING: Duration = Duration::from_secs(1);
/// How long the scheduler gets to clear a node that something else has filled.
const TAKEN_DEADLINE: Duration = Duration::from_secs(2);
/// A scheduler that has not tried a Pod yet may only have a long queue, and gets this many deadlines.
const UNTRIED_DEADLINES: u32 = 5;

pub(super) fn keep_placed<'a>(
    capacity: &mut Capacity<'a>,
    closed: &mut ClosedNodes<'a>,
    domain: &'a Domain,
    decision: &mut Decision<'a>,
    notes: &mut Notes,
    timers: &mut Timers<Timer>,
) {
    let (snapshot, segment) = (capacity.snapshot, decision.segment);
    notes
        .last_nodes
        .retain(|_, name| snapshot.nodes.get(name).is_some_and(|node| node.is_held_by(&domain.uid)));
    let held = || {
        segment
            .placed
            .iter()
            .filter(|it| it.pod.is_live())
            .filter_map(|it| it.node)
            .filter(|it| it.is_held_by(&domain.uid))
    };
    for (&placed, access) in segment.placed.iter().zip(&segment.access) {
        let refusal = match access {
            NodeAccess::Joining { node, .. } => {
                capacity.could_enter(domain, node, placed.is_direct).err().or_else(|| {
                    // One that runs is entered all the same, as after a lost ledger.
                    placed.pod.started.is_none().then_some(())?;
                    let nodes = decision.kept.iter().map(|id| &snapshot.nodes[*id]).chain([*node]);
                    closed.grant(snapshot, &[(segment, domain, nodes.chain(held()).collect())]).err()
                })
            }
            NodeAccess::Held(node) => overbooking(capacity, placed, node),
            _ => None,
        };
        let access = refusal.map_or_else(|| access.clone(), NodeAccess::Refused);
        let recovery = match &access {
            NodeAccess::WithoutChannel => None,
            NodeAccess::Refused(wait) => when_refused(capacity, placed, wait, timers),
            NodeAccess::Held(node) | NodeAccess::Joining { node, .. } => {
                keep_room(capacity, domain, placed, node, decision, notes);
                when_unbound(capacity, placed, node, notes, timers)
            }
        };
        if matches!(access, NodeAccess::Joining { .. }) {
            timers.include_in_next_plan();
        }
        decision.placed.push(PlacedDecision { placed, access, recovery });
    }
}

/// An allocation that was long on its way can land where a sibling has since been put. Until the pin, that can be undone.
fn overbooking(
    capacity: &Capacity,
    PlacedPod { pod, chooser, .. }: PlacedPod,
    node: &NodeInfo,
) -> Option<WaitReason> {
    (pod.awaits_release() && chooser == Chooser::Allocator).then_some(())?;
    let coming = capacity.incoming_on(node, When::Now).map(|it| &*it.requirements);
    let others = node.pods().map(|other| &*other.requirements).chain(coming);
    (others.clone().any(|other| pod.requirements.cannot_share_node_with(other))
        || is_full(capacity, pod, node, others))
    .then(|| WaitReason::new(Reason::NodeLost, format!("its node {} has filled up", node.name)))
}

fn is_full<'p>(
    capacity: &Capacity,
    pod: &Pod,
    node: &NodeInfo,
    others: impl Iterator<Item = &'p PodRequirements> + Clone,
) -> bool {
    let asked = capacity.snapshot.demand_of(&pod.requirements, |source| !source.is_named());
    node.supply()
        .is_some_and(|supply| supply.shortage(&asked, &capacity.snapshot.demand_on(node, others)).is_some())
}

fn keep_room<'a>(
    capacity: &mut Capacity<'a>,
    domain: &'a Domain,
    PlacedPod { pod, chooser, is_direct, .. }: PlacedPod<'a>,
    node: &'a NodeInfo,
    decision: &mut Decision,
    notes: &mut Notes,
) {
    decision.kept.insert(node.id);
    let Some(annotated) = &pod.annotated else { return };
    notes.last_nodes.extend(annotated.identity.clone().map(|identity| (identity, node.name.clone())));
    if !pod.is_live() || chooser == Chooser::Scheduler {
        return;
    }
    if pod.node().is_none() {
        // The ledger may not list it here yet, and on a shared node another domain can then come in beside it.
        if node.is_shared() && capacity.promise_on(node).is_none() {
            capacity.promise(node, Reservation::Assigned(&domain.uid));
        }
        capacity.expect(IncomingPod {
            domain: &domain.uid,
            node,
            requirements: pod.requirements.clone(),
            is_direct,
        });
    }
    // A taint that kept the node for this Pod stays until the Pod is bound.
    if pod.bound_to.is_none() && chooser == Chooser::Allocator && node.tainted_for() == Some(&domain.uid) {
        decision.guarded.insert(node.id, Guard::Newcomer);
    }
}

/// For a Pod whose domain may not have its node.
fn when_refused<'a>(
    capacity: &Capacity<'a>,
    PlacedPod { pod, chooser, .. }: PlacedPod,
    wait: &WaitReason,
    timers: &mut Timers<Timer>,
) -> Option<Recovery<'a>> {
    use Reason::{
        AllChannels, DomainDeleted, Migrating, MixedPlacement, NoCdi, NoChannel, NodeQuota, Renumbered,
    };
    // A job on NVIDIA's daemons may run for weeks, and no plan needs to look at it.
    if !pod.is_live() || (wait.reason == Migrating && pod.started.is_some()) {
        return None;
    }
    timers.include_in_next_plan();
    // NVIDIA's plugin asks no ledger, and a Pod that has not opted in is its business alone.
    let is_nvidias = capacity.snapshot.driver() == Driver::Nvidia && pod.annotated.is_none();
    if is_nvidias || !pod.is_pending || pod.started.is_some() {
        return None;
    }
    // A replacement would only come back to the same node, or in the same way.
    let would_recur = chooser == Chooser::Creator
        || pod.belongs_to_node()
        || matches!(
            wait.reason,
            MixedPlacement
                | NoChannel
                | AllChannels
                | NoCdi
                | Migrating
                | Renumbered
                | NodeQuota
                | DomainDeleted
        );
    match capacity.snapshot.direct_claim(pod) {
        Some(claim) if chooser == Chooser::Allocator && pod.awaits_release() => {
            Some(Recovery::Unassign(claim))
        }
        _ if would_recur => Some(Recovery::Wait(wait.clone())),
        _ => give_up(capacity, pod, wait.clone(), capacity.settings.bind_deadline, timers),
    }
}

/// For a Pod that we have released, while the scheduler has not bound it.
fn when_unbound<'a>(
    capacity: &Capacity,
    placed: PlacedPod,
    node: &NodeInfo,
    notes: &mut Notes,
    timers: &mut Timers<Timer>,
) -> Option<Recovery<'a>> {
    let (pod, deadline) = (placed.pod, capacity.settings.bind_deadline);
    // From 1.35 the scheduler also nominates a Pod that it only means to bind.
    let awaits_victims = pod.nominated_to.is_some() && pod.unschedulable.is_some() && node.has_terminating;
    if !placed.is_ours_and_live() || pod.bound_to.is_some() || pod.awaits_release() || awaits_victims {
        return None;
    }
    let lost =
        |how: String| WaitReason::new(Reason::NodeLost, format!("it is pinned to node {}, {how}", node.name));
    let Some(why) = &pod.unschedulable else {
        timers.has_held(Timer::Untried(pod.meta.uid.clone()), deadline).then_some(())?;
        let wait = lost("but its scheduler has not bound it".to_owned());
        return give_up(capacity, pod, wait, deadline * (UNTRIED_DEADLINES - 1), timers);
    };
    let bound = node.pods().filter(|other| other.bound_to.is_some());
    // A node has one channel for claims from a template, and two leaders may each have pinned a Pod for it.
    let has_that_channel = |other: &Pod| {
        other.annotated.as_ref().is_none_or(|it| !it.is_direct())
            && capacity.snapshot.channel_claim(other).is_some()
    };
    let is_full = (!placed.is_direct && bound.clone().any(has_that_channel))
        || is_full(capacity, pod, node, bound.map(|other| &*other.requirements));
    let is_explained =
        node.problem.is_some() || (is_full && !node.has_terminating && pod.nominated_to.is_none());
    let wait = lost(format!("which the scheduler refuses: {why}"));
    let recovery = give_up(capacity, pod, wait, if is_explained { TAKEN_DEADLINE } else { deadline }, timers);
    // For a reason that we do not model, we would choose the same node again.
    if matches!(recovery, Some(Recovery::Replace(_))) && !is_explained {
        notes.avoid(&node.name, AvoidedNode::Refused, timers);
    }
    recovery
}

fn give_up<'a>(
    capacity: &Capacity,
    pod: &Pod,
    wait: WaitReason,
    deadline: Duration,
    timers: &mut Timers<Timer>,
) -> Option<Recovery<'a>> {
    let stuck = || Timer::Stuck(pod.meta.uid.clone());
    timers.has_held(stuck(), WORTH_TELLING).then(|| match doubt_of_replacement(capacity, pod) {
        Some(doubt) => Recovery::Wait(WaitReason::new(
            wait.reason,
            format!("{}. {doubt}", wait.message.trim_end_matches('.')),
        )),
        None if timers.has_held(stuck(), deadline) => Recovery::Replace(wait),
        None => Recovery::Wait(wait),
    })
}

pub(super) fn doubt_of_replacement(capacity: &Capacity, pod: &Pod) -> Option<String> {
    let group = binding_group(capacity.snapshot, pod).filter(|_| pod.bound_to.is_none());
    let mut members = group.iter().flat_map(|group| capacity.snapshot.pods_of_group(group));
    if let Some(other) = members.find(|it| it.annotated.is_none() && it.bound_to.is_none()) {
        return Some(format!(
            "Its PodGroup also waits for the Pod {}, which Cliquet does not place",
            other.meta.key.name
        ));
    }
    let Some(owner) = &pod.controller else {
        return Some("No controller would replace this Pod, so recreate it by hand".to_owned());
    };
    // Kubelet gives a Pod that is bound the phase Failed, even if it never started.
    let known = capacity.snapshot.owner(&pod.meta.key.namespace, owner);
    if let Some(cure) = known.filter(|_| pod.bound_to.is_some()).and_then(|it| it.fatal_eviction.as_ref()) {
        return Some(format!("Evicting it could fail the {} {}, so {cure}", owner.kind, owner.name));
    }
    (!capacity.settings.workloads.replaces_pods(owner))
        .then(|| format!("Delete this Pod if the {} {} would replace it", owner.kind, owner.name))
}
