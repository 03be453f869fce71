//! Pods on nodes that have failed: evicts those whose policy allows it, and lets go of a dead node that is not needed.

use cliquet_api::intent::RecoveryPolicy;
use cliquet_api::reason::Reason;

use super::hindrance::{hindrance, own_hindrance};
use super::memory::{AVOID_FOR, Notes, Timer};
use super::{Decision, Outlook, PlacedDecision, Recovery, Trouble};
use crate::capacity::Capacity;
use crate::gang::PlacedPod;
use crate::health::Health;
use crate::model::Pod;
use crate::placement::AvoidedNode;
use crate::settings::Settings;
use crate::snapshot::{Fault, NodeInfo};
use crate::timers::Timers;
use crate::wait::WaitReason;

pub(super) fn policy_of(settings: &Settings, pod: &Pod) -> RecoveryPolicy {
    pod.annotated.as_ref().map_or(RecoveryPolicy::Wait, |it| it.intent.recovery.unwrap_or(settings.recovery))
}

pub(super) fn leave_failed_nodes<'a>(
    capacity: &Capacity<'a>,
    health: &Health,
    decision: &mut Decision<'a>,
    notes: &mut Notes,
    timers: &mut Timers<Timer>,
) {
    if health.failed_count() == 0 {
        return;
    }
    let (segment, mut evicted) = (decision.segment, Vec::new());
    for PlacedDecision { placed, recovery, .. } in &mut decision.placed {
        let pod = placed.pod;
        let node = placed.node.filter(|_| pod.is_live() && pod.bound_to.is_some() && !pod.belongs_to_node());
        let Some((node, fault, out_at)) = node.and_then(|it| Some((it, it.fault()?, health.out_at(it)?)))
        else {
            continue;
        };
        let outlook = outlook(capacity, health, *placed, out_at, &mut evicted, timers);
        if outlook == Outlook::Now {
            // The fault goes with the Pod, since an idle node runs no IMEX.
            if matches!(fault, Fault::Imex) {
                let until = timers.now() + capacity.settings.move_patience + AVOID_FOR;
                notes.avoided.insert(node.name.clone(), (AvoidedNode::ImexFailed, until));
            }
            *recovery = Some(Recovery::Replace(WaitReason::new(
                Reason::NodeFailed,
                format!("its node {} {fault}", node.name),
            )));
        }
        decision.trouble.get_or_insert(Trouble::NodeFailed { pod, node, fault, outlook });
    }
    let is_unreplaced = decision.shortfall.is_some_and(|it| segment.counted.len() < it.expected);
    let mut stranded = segment.placed.iter().filter(|it| is_unreplaced && is_stranded(it));
    decision.trouble = stranded
        .next()
        .map(|it| Trouble::PodStranded { pod: it.pod, node: it.node_name })
        .or(decision.trouble.take());
    if decision.shortfall.is_none() {
        let_go_of_dead_nodes(decision);
    }
}

fn outlook<'a>(
    capacity: &Capacity,
    health: &Health,
    placed: PlacedPod<'a>,
    out_at: jiff::Timestamp,
    evicted: &mut Vec<PlacedPod<'a>>,
    timers: &mut Timers<Timer>,
) -> Outlook {
    if policy_of(capacity.settings, placed.pod) == RecoveryPolicy::Wait {
        return own_hindrance(capacity, &placed, false).map_or(Outlook::NotAllowed, Outlook::Hindered);
    }
    timers.include_in_next_plan();
    if let Some(hindrance) = hindrance(capacity, health, &[&evicted[..], &[placed]].concat(), false, |_| true)
    {
        return Outlook::Hindered(hindrance);
    }
    if !timers.has_passed(out_at) {
        return Outlook::At(out_at);
    }
    evicted.push(placed);
    Outlook::Now
}

/// Whether it is terminating on a node that is down, where it may never end.
pub(super) fn is_stranded(it: &PlacedPod) -> bool {
    !it.pod.is_live() && !it.node.is_some_and(NodeInfo::is_up)
}

/// They stay in the ledger until they say that they are free, but no peer waits for them.
pub(super) fn let_go_of_dead_nodes(Decision { segment, kept, .. }: &mut Decision) {
    let dead = segment
        .placed
        .iter()
        .filter(|it| is_stranded(it) && !segment.placed_on(it.node_name).any(Pod::is_live));
    dead.filter_map(|it| it.node).for_each(|node| _ = kept.remove(&node.id));
}
