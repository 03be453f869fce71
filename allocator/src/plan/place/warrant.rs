//! Whether a group may preempt. Victims lose their work, so it must be sure to use their room.

use cliquet_api::names::{DIRECT_CLASS, TEMPLATE_CLASS};

use crate::model::{Applicant, ClaimSource, GPU_DRIVER};
use crate::plan::fit::Need;
use crate::plan::group::{Group, Member, Shunned};
use crate::plan::notices::counted;
use crate::plan::round::Round;

impl<'a> Round<'a> {
    /// Why it may not, as a clause for its Pods' Event. `promised` is how many more Pods its owners make in stages.
    pub(super) fn bar_to_preemption(
        &self,
        group: &Group,
        needs: &[&Need<'a>],
        promised: usize,
    ) -> Option<String> {
        let absent: Vec<_> = needs.iter().filter(|need| need.member.is_none()).collect();
        let until = |event: String| Some(format!("nobody is preempted for it until {event}"));
        if !self.settings.preemption {
            Some("preemption is turned off".to_owned())
        } else if !group.waiting.iter().all(|member| member.pod.may_preempt) {
            Some("its preemptionPolicy is Never".to_owned())
        } else if group.memory.shunned.values().any(|(why, _)| *why == Shunned::Refused) {
            Some("nobody is preempted for it while the scheduler refuses nodes that seemed to fit".to_owned())
        } else if absent.len() > promised {
            until(format!("{} can be placed with these", counted(absent.len() - promised, "more Pod")))
        } else if !self.is_forecast && !group.waiting.iter().all(has_its_claims) {
            until("its ResourceClaims have been created".to_owned())
        } else {
            let pods: Vec<_> = absent.into_iter().map(|need| self.applicant(need)).collect();
            let quotas = self.cluster.quotas_in(&group.key.namespace);
            let (quota, resource) =
                quotas.into_iter().find_map(|it| Some((&it.name, it.shortage(&pods)?)))?;
            until(format!("the ResourceQuota {quota} has {resource} for {}", counted(pods.len(), "more Pod")))
        }
    }

    fn applicant<'n>(&self, need: &'n Need) -> Applicant<'n> {
        let shape = &*need.shape;
        let gpus = shape.claims.iter().filter_map(|(_, it)| self.cluster.wants(&shape.namespace, it)?.gpus);
        let channel = if need.is_direct { DIRECT_CLASS } else { TEMPLATE_CLASS };
        let devices = vec![(channel, 1), (GPU_DRIVER, gpus.fold(0, i64::saturating_add))];
        Applicant { shape, claims: 1 + shape.claims.len() as i64, devices }
    }
}

/// A quota may refuse a claim long after it has admitted the Pod.
fn has_its_claims(member: &Member) -> bool {
    member.pod.claims().all(|source| source.claim().is_some())
        && (member.claim.is_some() || matches!(member.enrolment.claim, ClaimSource::Template(..)))
}
