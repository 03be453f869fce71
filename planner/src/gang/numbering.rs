//! A Pod keeps the domain that it was admitted to, even where its workload's numbering now gives another.

use std::collections::BTreeMap;

use cliquet_api::domain::{domain_name, segment};
use cliquet_api::reason::Reason;
use cliquet_api::workloads::{Position, WorkloadId};

use crate::model::{Annotated, Owner, Pod};
use crate::snapshot::Snapshot;
use crate::wait::WaitReason;

/// For each workload that was asked about: the domains that have such a Pod or lack it, each with one's name.
#[derive(Default)]
pub(super) struct Strays<'a>(BTreeMap<(&'a str, &'a WorkloadId), BTreeMap<String, &'a str>>);

impl<'a> Strays<'a> {
    /// A Pod must not start beside such a one, nor without one that belongs with it.
    pub fn wait_of(
        &mut self,
        snapshot: &'a Snapshot,
        pod: &'a Pod,
        annotated: &'a Annotated,
    ) -> Option<WaitReason> {
        let (namespace, workload) = (&pod.meta.key.namespace, &annotated.position.workload);
        if !pod.is_to_start() || !snapshot.has_numbered_pods() {
            return None;
        }
        let strays =
            self.0.entry((namespace, workload)).or_insert_with(|| find(snapshot, namespace, workload));
        let message = format!(
            "the Pod {} is in another domain than its {} now gives it, so this one's group would be split",
            strays.get(&annotated.domain)?,
            workload.kind
        );
        Some(WaitReason::new(Reason::Renumbered, message))
    }
}

fn find<'a>(snapshot: &'a Snapshot, namespace: &str, workload: &WorkloadId) -> BTreeMap<String, &'a str> {
    let Some(owner) = snapshot.owner(namespace, workload) else { return BTreeMap::new() };
    let strays =
        snapshot.numbered_pods(namespace, &workload.name).filter(|pod| pod.is_live()).filter_map(|pod| {
            let annotated = pod.annotated.as_deref().filter(|it| it.position.workload == *workload)?;
            let domains = [proper_domain(owner, annotated)?, annotated.domain.clone()];
            Some(domains.map(|domain| (domain, pod.meta.key.name.as_str())))
        });
    strays.flatten().collect()
}

/// `None` if that is the one that it has, or if its template has come to ask for something else.
fn proper_domain(
    owner: &Owner,
    Annotated { intent, position, domain, is_renamed, .. }: &Annotated,
) -> Option<String> {
    let role = owner.role_at(position)?;
    // A leader that is ranked after its workers goes by the size of its own revision.
    let own = position.rank.filter(|rank| position.stated_size == Some(*rank));
    let rank = own.or(position.ordinal.and_then(|ordinal| role.numbering.rank_of(ordinal))).or(position.rank);
    if !role.intent.names_domains_as(intent) || (rank == position.rank && !is_renamed) {
        return None;
    }
    let proper = Position { rank, ..position.clone() };
    let has_moved = *is_renamed || segment(intent, &proper) != segment(intent, position);
    domain_name(intent, &proper).ok().filter(|name| has_moved && name != domain)
}
