//! Whether a group may preempt. Victims lose their work, so it must be sure to use their room.

use std::collections::BTreeSet;

use cliquet_api::intent::MAX_GROUP_SIZE;
use cliquet_api::names::{DIRECT_CLASS, TEMPLATE_CLASS};

use crate::model::{Applicant, ClaimSource, GPU_DRIVER, Shape, VolumeClaim};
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
        } else if absent
            .iter()
            .any(|it| group.waiting.iter().all(|own| class_of(&own.pod.shape) != class_of(&it.shape)))
        {
            until("its later Pods have the PriorityClass of these".to_owned())
        } else if !self.is_forecast && !group.waiting.iter().all(has_its_claims) {
            until("its ResourceClaims have been created".to_owned())
        } else {
            let unmade = absent.into_iter().filter(|need| !need.is_held_back);
            let mut pods: Vec<_> = unmade.map(|need| self.applicant(need)).collect();
            pods.first_mut()?.claims.extend(self.storage_to_come(group));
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
        let devices = |class: &str, count| (format!("{class}.deviceclass.resource.k8s.io/devices"), count);
        let count = ("count/resourceclaims.resource.k8s.io".to_owned(), 1 + shape.claims.len() as i64);
        Applicant {
            shape,
            claims: vec![count, devices(channel, 1), devices(GPU_DRIVER, gpus.fold(0, i64::saturating_add))],
        }
    }

    /// What the volume claims cost that the group's StatefulSets have yet to make.
    fn storage_to_come(&self, group: &Group) -> Vec<(String, i64)> {
        let (namespace, mut costs) = (&group.key.namespace, Vec::new());
        let ids: BTreeSet<_> =
            group.waiting.iter().filter_map(|member| member.pod.controller.as_ref()).collect();
        for set in ids.into_iter().filter_map(|id| self.cluster.owner(namespace, &id.kind, &id.name)) {
            let Some(role) = set.roles.first() else { continue };
            for VolumeClaim { name, class, bytes, .. } in &set.volume_claims {
                let ordinals = (role.first_ordinal..=u32::MAX).take(role.pods.min(MAX_GROUP_SIZE) as usize);
                let names = ordinals.map(|ordinal| format!("{name}-{}-{ordinal}", set.id.name));
                let count =
                    names.filter(|name| self.cluster.volume_claim(namespace, name).is_none()).count() as i64;
                costs.push(("count/persistentvolumeclaims".to_owned(), count));
                for prefix in [String::new(), format!("{class}.storageclass.storage.k8s.io/")] {
                    costs.push((format!("{prefix}persistentvolumeclaims"), count));
                    costs.push((format!("{prefix}requests.storage"), bytes.saturating_mul(count)));
                }
            }
        }
        costs
    }
}

fn class_of(shape: &Shape) -> Option<&str> {
    shape.billing.as_ref().map(|it| it.priority_class.as_str())
}

/// A quota may refuse a claim long after it has admitted the Pod.
fn has_its_claims(member: &Member) -> bool {
    member.pod.claims().all(|source| source.claim().is_some())
        && (member.claim.is_some() || matches!(member.enrolment.claim, ClaimSource::Template(..)))
}
