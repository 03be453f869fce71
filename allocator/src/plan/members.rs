//! Sorts the Pods that the webhook put in a domain: held back, waiting for a node, or tied to one.

use super::group::{Anchor, Chooser, Group, Member};
use super::notices::Obstacle;
use super::round::Round;
use super::writes;
use crate::model::{Claim, ClaimSource, Domain, Kind, Pod};

impl<'a> Round<'a> {
    pub fn sort_member(&mut self, group: &mut Group<'a>, domain: &'a Domain, pod: &'a Pod) {
        let Some(enrolment) = pod.enrolment.as_deref() else { return };
        let (is_direct, is_live) = (matches!(enrolment.claim, ClaimSource::Named(_)), !pod.meta.is_deleting);
        if !is_direct && enrolment.gate.is_none() && enrolment.released_to.is_none() {
            return;
        }
        // Until ours is its last gate, a Pod gets nothing of its own.
        let checked = match enrolment.has_other_gates {
            true => Err(None),
            false => {
                self.keep_claim(group, domain, pod).and_then(|claim| self.check_inputs(pod).map(|()| claim))
            }
        };
        let member = Member { pod, enrolment, claim: checked.clone().unwrap_or_default() };
        if is_live && enrolment.fixed_to.is_none() {
            group.counted.push(member);
        }
        let claim = match checked {
            Ok(claim) => claim,
            Err(obstacle) => {
                return obstacle.filter(|_| is_live).iter().for_each(|it| self.hold_up(group, pod, it));
            }
        };
        let allocated = claim.and_then(|claim| claim.channel.as_ref()).map(|channel| channel.node.as_str());
        let chooser = if enrolment.fixed_to.is_some() { Chooser::Creator } else { Chooser::Allocator };
        match enrolment.fixed_to.as_deref().or(pod.bound_to.as_deref()).or(pod.pinned_to()).or(allocated) {
            Some(node) => group.anchors.push(Anchor { pod, node, chooser, is_direct }),
            None if is_live => {
                group.waiting.push(member);
                group.memory.is_waiting = true;
            }
            None => {}
        }
    }

    /// Creates a Pod's direct claim, and gives it once it exists.
    fn keep_claim(
        &self,
        group: &mut Group,
        domain: &Domain,
        pod: &Pod,
    ) -> Result<Option<&'a Claim>, Option<Obstacle>> {
        let Some(ClaimSource::Named(name)) = pod.enrolment.as_ref().map(|it| &it.claim) else {
            return Ok(None);
        };
        let Some(claim) = self.cluster.direct_claim(pod) else {
            group.writes.extend((!pod.meta.is_deleting).then(|| writes::create_claim(domain, pod, name)));
            return Ok(None);
        };
        let problem = if !claim.is_owned_by(&pod.meta) {
            "belongs to something else"
        } else if claim.domain() != Some(&domain.meta.uid) || (claim.meta.is_deleting && !claim.is_allocated)
        {
            if pod.is_gated() && claim.is_allocated {
                group.writes.push(writes::deallocate_claim(claim));
            } else if pod.is_gated() && !claim.meta.is_deleting {
                group.writes.push(writes::delete("delete the claim", Kind::ResourceClaim, &claim.meta));
            }
            "is being deleted, or is for an earlier ComputeDomain of this name"
        } else {
            return Ok(Some(claim));
        };
        Err(pod
            .is_pending
            .then(|| Obstacle::new("ClaimUnusable", format!("its ResourceClaim {name} {problem}"))))
    }

    /// A pin is final, so all that bears on a gated Pod's node must be known first.
    fn check_inputs(&self, pod: &Pod) -> Result<(), Option<Obstacle>> {
        let (namespace, refuse) =
            (&pod.meta.key.namespace, |reason, message| Err(Some(Obstacle::new(reason, message))));
        if !pod.is_gated() {
            return Ok(());
        }
        for (entry, source) in &pod.shape.claims {
            let (ClaimSource::Named(name) | ClaimSource::Template(name, _)) = source;
            match self.cluster.wants(namespace, source) {
                None => {
                    return refuse(
                        "MissingClaim",
                        format!("its claim {entry} needs {name}, which does not exist"),
                    );
                }
                Some(wants) if wants.has_channel => {
                    let message = format!(
                        "its claim {entry} ({name}) asks for an IMEX channel too; remove it or the index"
                    );
                    return refuse("SecondChannel", message);
                }
                Some(_) => {}
            }
        }
        match pod.shape.volumes.iter().find(|name| self.cluster.volume_claim(namespace, name).is_none()) {
            Some(name) => refuse("MissingVolume", format!("its PersistentVolumeClaim {name} does not exist")),
            None => Ok(()),
        }
    }
}
