//! Whether a gang may preempt. Victims lose their work, so it must be sure to use their room.

use crate::gang::AnnotatedPod;
use crate::model::PodRequirements;
use crate::placement::{AvoidedNode, PodRequest};
use crate::settings::Settings;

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
    WouldNotHelp,
    /// The search for victims was cut off.
    SearchLimit,
    DisruptionBudget,
}

/// What a segment or a gang would preempt for.
pub(super) struct Preemptor<'r, 'a> {
    pub pending: Vec<&'r AnnotatedPod<'a>>,
    pub requests: Vec<&'r PodRequest<'a>>,
    /// How many more Pods its owners make in stages.
    pub promised: usize,
    pub avoided: Vec<AvoidedNode>,
}

impl Preemptor<'_, '_> {
    pub fn bar(&self, settings: &Settings, needs_claims: bool) -> Option<PreemptionBar> {
        if !settings.preemption {
            Some(PreemptionBar::TurnedOff)
        } else if !self.pending.iter().all(|it| it.pod.may_preempt) {
            Some(PreemptionBar::PolicyNever)
        } else {
            self.doubt(needs_claims)
        }
    }

    /// Why it might not use room that was made for it.
    pub fn doubt(&self, needs_claims: bool) -> Option<PreemptionBar> {
        let (pending, absent) =
            (|| self.pending.iter().copied(), || self.requests.iter().filter(|it| it.pod.is_none()));
        let absent_count: usize = absent().map(|request| request.count).sum();
        let has_own_class = |request: &&PodRequest| {
            pending().any(|it| class_of(&it.pod.requirements) == class_of(&request.requirements))
        };
        Some(if self.avoided.contains(&AvoidedNode::Refused) {
            PreemptionBar::WronglyPinned
        } else if absent_count > self.promised {
            PreemptionBar::AbsentPods(absent_count - self.promised)
        } else if !absent().all(has_own_class) {
            PreemptionBar::MixedPriorityClasses
        } else if needs_claims && !pending().all(has_its_claims) {
            PreemptionBar::ClaimsNotMade
        } else {
            return None;
        })
    }
}

fn class_of(requirements: &PodRequirements) -> Option<&str> {
    requirements.billing.as_ref().map(|it| it.priority_class.as_str())
}

/// A quota may refuse a claim long after it has admitted the Pod.
fn has_its_claims(it: &AnnotatedPod) -> bool {
    it.pod.claims().all(|source| source.claim().is_some())
        && (it.claim.is_some() || !it.annotated.is_direct())
}
