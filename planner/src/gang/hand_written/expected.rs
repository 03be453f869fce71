//! How many Pods a hand-written domain's owners are going to put in each circle.

use std::collections::BTreeSet;

use cliquet_api::intent::MAX_GROUP_SIZE;
use cliquet_api::workloads::Position;

use super::affinity::Circle;
use crate::gang::volumes::with_volumes;
use crate::gang::{AnnotatedPod, Size, has_finished_siblings, likely_sibling};
use crate::model::{Domain, Owner, OwnerRole, Pod, Term};
use crate::snapshot::Snapshot;

/// A template whose Pods claim the domain.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub owner: &'a Owner,
    pub role: &'a OwnerRole,
}

impl Source<'_> {
    pub fn has_unit_of(self, position: &Position) -> bool {
        self.owner.id == position.workload && self.role.unit == position.unit
    }

    pub fn makes(self, pod: &Pod) -> bool {
        pod.position().is_some_and(|it| self.owner.id == it.workload && self.role.is_at(it))
    }

    pub fn total(self) -> usize {
        self.role.pods as usize * self.role.replicas as usize
    }
}

pub(super) fn sources<'a>(snapshot: &'a Snapshot, domain: &Domain, members: &[&Pod]) -> Vec<Source<'a>> {
    let template = domain.template_key();
    let owners = snapshot.owners_in(&template.namespace).into_iter();
    // Where two versions of a kind are served, one of them counts.
    let owners = owners
        .filter(|it| snapshot.owner(&template.namespace, &it.id).is_some_and(|own| std::ptr::eq(own, *it)));
    let all = owners.flat_map(|owner| owner.claiming_roles.iter().map(move |role| Source { owner, role }));
    let counts = |it @ Source { owner, role }: &Source| {
        let has_begun = || members.iter().filter_map(|pod| pod.position()).any(|at| it.has_unit_of(at));
        role.requirements.templates().any(|name| name == template.name)
            && !role.is_nested
            && !snapshot.is_launcher(&role.requirements)
            && (!(role.is_on_demand || owner.is_run || owner.is_queued) || has_begun())
    };
    all.filter(counts).collect()
}

/// What a domain's circles are sized by.
pub(super) struct Sizing<'s, 'a> {
    pub snapshot: &'a Snapshot,
    pub domain: &'a Domain,
    pub sources: &'s [Source<'a>],
    pub circles: &'s [Circle<'a>],
}

impl<'a> Sizing<'_, 'a> {
    /// For a circle with a Pod that has opted in.
    pub fn size_of(&self, circle: &Circle<'a>) -> Size {
        let live = Vec::from_iter(circle.pods.iter().copied().filter(|pod| pod.is_live()));
        let models =
            Vec::from_iter(circle.pods.iter().filter_map(|pod| {
                Some(AnnotatedPod { pod, annotated: pod.annotated.as_deref()?, claim: None })
            }));
        let unowned = live.iter().filter(|pod| !self.sources.iter().any(|it| it.makes(pod))).count();
        let mut size = Size { expected: unowned, is_known: unowned == 0, may_grow: true, ..Size::default() };
        if models.iter().any(|it| has_finished_siblings(self.snapshot, it)) {
            return Size { expected: live.len(), is_known: true, ..Size::default() };
        }
        for source in self.sources {
            self.add_share_of(*source, circle, &live, &models, &mut size);
        }
        let stated = || {
            let of_domain =
                Some(self.domain.spec.num_nodes).filter(|count| *count > 0 && self.circles.len() == 1);
            of_domain.or_else(|| models.iter().find_map(|it| it.annotated.position.stated_size))
        };
        let declared = models.iter().filter_map(|it| it.annotated.intent.size).max();
        if let Some(count) = declared.or_else(|| stated().filter(|_| !size.is_known)) {
            let count = (count.min(MAX_GROUP_SIZE) as usize).max(live.len());
            size.resize_missing(count - live.len(), || likely_sibling(self.snapshot, models[0], &models));
            (size.expected, size.is_known, size.may_grow) = (count, true, false);
        }
        size
    }

    /// Whether a replica has no Pod yet, by which alone its circle would show.
    pub fn lacks_replicas(&self) -> bool {
        self.circles.iter().any(|it| it.name.is_some())
            && self.sources.iter().any(|source| {
                let pods = self.circles.iter().flat_map(|it| &it.pods);
                replicas_of(*source, pods.copied()).len() < source.role.replicas as usize
            })
    }

    fn add_share_of(
        &self,
        source @ Source { owner, role }: Source<'a>,
        circle: &Circle<'a>,
        live: &[&'a Pod],
        models: &[AnnotatedPod<'a>],
        size: &mut Size,
    ) {
        let seen = Vec::from_iter(live.iter().filter(|pod| source.makes(pod)));
        // A term that goes by each replica's own labels reads otherwise on its Pods than in its template.
        let has_same_tie = role.requirements.clique_terms().map(Term::selector_text).any(|own| {
            let mut terms = circle.pods.iter().flat_map(|pod| pod.requirements.clique_terms());
            terms.any(|term| term.selector_text() == own)
        });
        let expected = if has_same_tie || (self.circles.len() == 1 && circle.name.is_none()) {
            source.total()
        } else {
            let others = self.circles.iter().filter(|it| it.name != circle.name).flat_map(|it| &it.pods);
            let elsewhere =
                replicas_of(source, others.copied().filter(|pod| pod.is_live() && source.makes(pod)));
            let own = replicas_of(source, circle.pods.iter().copied());
            // Of a replica that is in several circles, only the Pods that exist can be counted.
            let apart =
                seen.iter().filter(|pod| pod.position().is_some_and(|it| elsewhere.contains(&*it.replica)));
            own.difference(&elsewhere).count().min(role.replicas as usize) * role.pods as usize
                + apart.count()
        };
        let expected = expected.min((MAX_GROUP_SIZE as usize).saturating_sub(size.expected));
        let count = expected.saturating_sub(seen.len());
        size.expected += expected;
        size.is_from_helm |= owner.is_from_helm;
        size.promised += if owner.is_staged { count } else { 0 };
        if count == 0 {
            return;
        }
        // A Pod that exists has been through its controller and admission, and so shows more than its template.
        let likely = match models.iter().filter(|it| source.makes(it.pod)).max_by_key(|it| it.pod.created) {
            Some(model) => likely_sibling(self.snapshot, *model, models),
            None => {
                let leader = &*models[0].pod.requirements;
                let mut likely = role.requirements.tolerating_as(Some(leader));
                // The segment holds it to its clique, and its terms may go by labels that only its controller adds.
                likely.affinity.clear();
                if role.is_exclusive {
                    likely.labels = leader.labels.clone();
                }
                likely
            }
        };
        let is_free =
            |ordinal: &u32| seen.iter().all(|pod| pod.position().and_then(|it| it.ordinal) != Some(*ordinal));
        let ordinals = (role.numbering.first_ordinal..u32::MAX).filter(is_free);
        size.missing.extend(with_volumes((owner, role), likely, ordinals, count));
    }
}

/// The replicas of a source's unit that any of these Pods is in.
fn replicas_of<'a>(source: Source, pods: impl Iterator<Item = &'a Pod>) -> BTreeSet<&'a str> {
    pods.filter_map(Pod::position).filter(|it| source.has_unit_of(it)).map(|it| &*it.replica).collect()
}
