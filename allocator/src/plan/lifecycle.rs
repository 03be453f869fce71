//! Creating and removing ComputeDomains and their claim templates.

use std::time::Duration;

use cliquet_api::names::{DOMAIN_FINALIZER, annotation};
use cliquet_api::workloads::CONTROLLERS;

use super::group::Group;
use super::ledgers::departure_mark;
use super::notices::Obstacle;
use super::round::Round;
use super::writes::{self, Write};
use crate::model::{Domain, Key, Kind};

/// An empty domain stays this long, so that a restarting job finds it again.
const LINGER: Duration = Duration::from_secs(15);
/// Time for a claim that was just made from the deleted template to show up.
const LAST_CALL: Duration = Duration::from_secs(1);
/// The controller manager's first retries are quick, and need no help.
const WAKE_AFTER: Duration = Duration::from_millis(500);

impl<'a> Round<'a> {
    pub fn keep_domain(&mut self, group: &mut Group<'a>) {
        let members: Vec<_> = self.cluster.members(&group.key).collect();
        let mut needing = members.iter().filter(|pod| pod.is_pending && !pod.meta.is_deleting);
        group.domain = self.cluster.domain(&group.key);
        let Some(domain) = group.domain else {
            if group.key.name.is_empty() {
                let message =
                    format!("the annotation {} was removed or broken after admission", annotation::INDEX);
                needing.for_each(|pod| self.hold_up(group, pod, &Obstacle::new("NoDomain", &message)));
            } else if needing.next().is_some() {
                group.writes.push(writes::create_domain(&group.key));
            }
            return;
        };
        if !domain.is_ours {
            let message = format!(
                "the hand-written ComputeDomain {} has the name of this Pod's domain; remove it or use another index",
                group.key
            );
            let held = needing.filter(|pod| pod.is_gated() || self.cluster.domain_key_of(pod).is_some());
            let held: Vec<_> = held
                .filter(|pod| !self.cluster.users(domain).any(|(_, user)| user.meta.uid == pod.meta.uid))
                .collect();
            held.into_iter().for_each(|pod| self.hold_up(group, pod, &Obstacle::new("NameTaken", &message)));
        }

        // A domain of ours goes on serving new Pods while it is being deleted, so that none is caught in between.
        let has_members = domain.is_ours && !members.is_empty();
        let is_used = has_members || self.cluster.users(domain).next().is_some();
        let has_lingered = domain.is_ours
            && !is_used
            && !self.may_be_named(domain)
            && group.memory.timers.has_held("empty", LINGER);
        let is_retiring = has_lingered || (domain.meta.is_deleting && !has_members);
        let has_template = self.keep_template(group, domain, !is_retiring);
        let has_finalizer = domain.finalizers.iter().any(|name| name == DOMAIN_FINALIZER);
        if !has_finalizer && !domain.meta.is_deleting {
            group.writes.push(writes::add_finalizer(domain));
        } else if is_retiring
            && !is_used
            && !has_template
            && group.memory.timers.has_held("closed", LAST_CALL)
        {
            let sweep = self.sweep_claims(domain);
            if !sweep.is_empty() {
                group.writes.extend(sweep);
            } else if !domain.meta.is_deleting {
                group.writes.push(writes::delete(
                    "delete the ComputeDomain",
                    Kind::ComputeDomain,
                    &domain.meta,
                ));
            } else {
                group.writes.extend(writes::drop_finalizer(
                    Kind::ComputeDomain,
                    &domain.meta,
                    &domain.finalizers,
                ));
            }
        }
    }

    /// Ends an unused domain's direct claims. Kubernetes overlooks those of a Pod that came and went while the
    /// controller manager's watch was down, until they change or its back-off of up to 1,000 s ends.
    fn sweep_claims(&self, domain: &Domain) -> Vec<Write> {
        let direct = self.cluster.claims_for(domain).filter(|claim| claim.domain_name.is_some());
        let writes = direct.filter_map(|claim| match claim.meta.is_deleting {
            false => Some(writes::delete("delete the claim", Kind::ResourceClaim, &claim.meta)),
            true => claim.is_allocated.then(|| writes::deallocate_claim(claim)),
        });
        writes.collect()
    }

    /// Whether a workload may still name a domain from `inject`. Whoever applies it would only put it back.
    fn may_be_named(&self, domain: &Domain) -> bool {
        let Key { namespace, name } = &domain.meta.key;
        let is_watched = |kind: &str| CONTROLLERS.iter().any(|controller| controller.kind == kind);
        domain.injected_for.as_ref().is_some_and(|kinds| {
            !kinds.split(',').all(is_watched)
                || self.cluster.owners_in(namespace).iter().any(|owner| owner.injected.contains(name))
        })
    }

    /// Returns whether the domain's own template exists.
    fn keep_template(&mut self, group: &mut Group<'a>, domain: &Domain, is_wanted: bool) -> bool {
        let key = Key::new(&group.key.namespace, &domain.spec.channel.resource_claim_template.name);
        let Some(template) = self.cluster.template(&key) else {
            group.writes.extend(is_wanted.then(|| writes::create_template(domain, &key)));
            return false;
        };
        let is_own = template.made_for.as_ref() == Some(&domain.meta.uid);
        let is_left_over =
            template.made_for.as_ref().is_some_and(|uid| self.cluster.domain_by_uid(uid).is_none());
        if template.meta.is_deleting {
            // Templates that NVIDIA's controller made have its finalizer.
            let release =
                writes::drop_finalizer(Kind::ResourceClaimTemplate, &template.meta, &template.finalizers);
            let is_held = release.is_some();
            group.writes.extend(release);
            return is_own && is_held;
        } else if (is_own && !is_wanted) || is_left_over {
            group.writes.push(writes::delete(
                "delete the claim template",
                Kind::ResourceClaimTemplate,
                &template.meta,
            ));
        } else if !is_own {
            let message =
                format!("the ResourceClaimTemplate {key} exists, and was not made for this ComputeDomain");
            group.obstacle = Some(Obstacle::new("TemplateTaken", message));
            group.memory.is_waiting = true;
        } else {
            // The controller manager backs off for up to 1,000 s from a Pod whose template was missing.
            // A Pod whose group is moving keeps its mark, and is woken afterwards.
            let causes = [template.meta.uid.clone(), departure_mark(domain)];
            let late = self
                .cluster
                .awaiting_template(&key)
                .filter(|pod| pod.woken_for.as_ref().is_none_or(|cause| !causes.contains(cause)));
            for pod in late.filter(|pod| !pod.meta.is_deleting) {
                if group.memory.timers.has_held(&format!("claimless {}", pod.meta.uid), WAKE_AFTER) {
                    group.writes.push(writes::wake_pod(pod, &template.meta.uid));
                }
            }
        }
        is_own
    }
}
