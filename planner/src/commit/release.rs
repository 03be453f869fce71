//! One Pod's next step: towards its node, or away from one on which it cannot start.

use super::Outcome;
use crate::gang::{AnnotatedPod, ClaimRepair, rank_in_segment};
use crate::model::{Domain, Kind, Pod, Tracking};
use crate::schedule::Recovery;
use crate::snapshot::{NodeInfo, Snapshot};
use crate::writes::{Write, claims, pods};

/// For the Pods that were gated for their claims, and turn out to need no placing.
pub(crate) fn let_pass(snapshot: &Snapshot) -> Vec<Write> {
    snapshot.passing_pods().filter(|pod| pod.is_live()).filter_map(pods::ungate).collect()
}

pub(super) fn repair_claim(domain: &Domain, repair: ClaimRepair) -> Option<Write> {
    match repair {
        ClaimRepair::Create { pod, name } => Some(claims::create(domain, pod, name)),
        ClaimRepair::Discard(claim) if claim.is_allocated => Some(claims::deallocate(claim)),
        ClaimRepair::Discard(claim) => (!claim.meta.is_deleting).then(|| claims::delete(claim)),
    }
}

/// Allocates its claim, and in a later plan releases it. The stored ledger must give its domain the node.
pub(super) fn send_to<'a>(
    snapshot: &Snapshot,
    outcome: &mut Outcome<'a>,
    domain: &Domain,
    pod: AnnotatedPod<'a>,
    node: &'a NodeInfo,
) {
    let AnnotatedPod { pod, annotated, claim } = pod;
    let is_barred = !node.is_shared() && node.tainted_for().is_some_and(|uid| uid != &*domain.uid);
    // With no gate, an allocation would let the scheduler bind it before it is known as ours.
    let is_ungated = annotated.gate.is_none() && annotated.awaits_release();
    match claim {
        Some(claim) if !claim.is_allocated && !is_ungated => {
            outcome.writes.push(claims::allocate(claim, domain, pod, &node.name))
        }
        // A release that was long on its way can arrive after the claim has moved. The pin is final.
        Some(claim) if claim.channel.as_ref().is_some_and(|channel| channel.node != node.name) => {
            outcome.writes.push(claims::deallocate(claim))
        }
        None if annotated.is_direct() => {}
        _ if !pod.awaits_release() && annotated.released_to.is_some() => {}
        _ if pod.awaits_release() && snapshot.awaits_template_claim(pod, domain) => {}
        _ if pod.awaits_release() && is_barred => outcome.awaits_taint = true,
        // Its segment stays after all, and the fence must not vouch for a later move.
        _ if pod.awaits_release() && pod.has_move_fence_of(domain) => {
            outcome.writes.push(pods::lift_move_fence(pod))
        }
        _ => {
            let ((segment, segments), key) = (outcome.decision.number, &outcome.decision.segment.key);
            let rank = rank_in_segment(snapshot, key, annotated).map(|it| it as usize);
            let numbers = pods::Numbers { name: key.segment_name(), segment, segments, rank };
            outcome.writes.push(pods::release(pod, annotated, domain, node, numbers));
            outcome.released.push((pod, node));
        }
    }
}

pub(super) fn recover(pod: &Pod, recovery: &Recovery) -> Option<Write> {
    match recovery {
        Recovery::Unassign(claim) => Some(claims::deallocate(claim)),
        Recovery::Wait(_) => None,
        Recovery::Delete(_) => Some(pods::replace_past_budgets(pod)),
        Recovery::Replace(_) => Some(pods::replace(pod)),
    }
}

/// A Pod that got its node before its eviction must count for its Job again, or the Job would never complete.
pub(super) fn resume_tracking(pod: &Pod, planned: &[Write]) -> Option<Write> {
    let Tracking::Suspended(others) = &pod.tracking else { return None };
    let is_going = planned.iter().any(|write| write.kind == Kind::Pod && write.key == pod.meta.key);
    (!is_going && pod.is_live()).then(|| pods::resume_tracking(pod, others))
}
