//! Which domains are in one gang.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::intent::{GangScope, Intent, Placement};
use cliquet_api::parts::Part;
use cliquet_api::workloads::WorkloadId;

use super::binding_group;
use crate::model::{Key, Owner, OwnerRole, Pod};
use crate::settings::Settings;
use crate::snapshot::Snapshot;

/// A workload, or one replica of one of its units, whose segments start together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Crew<'a> {
    workload: &'a WorkloadId,
    replica: Option<(&'a str, &'a str)>,
}

pub(super) fn scope_of(settings: &Settings, intent: &Intent, of_kind: GangScope) -> GangScope {
    intent.gang.or(settings.gang).unwrap_or(of_kind)
}

/// Whether the Pods of a role's parts should all exist, and are for the allocator to place.
pub(super) fn is_due(role: &OwnerRole) -> bool {
    !role.has_finished_pods && role.intent.placement != Some(Placement::Scheduler)
}

/// A domain and all that start with it. A domain that two crews are in makes them one gang, as does a PodGroup.
pub(crate) fn domains_with(snapshot: &Snapshot, settings: &Settings, first: &Key) -> BTreeSet<Key> {
    let mut domains = BTreeSet::from([first.clone()]);
    let mut unread = Vec::from_iter((!first.name.is_empty()).then(|| first.clone()));
    let (mut crews, mut records, mut owners) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    let mut groups = BTreeSet::new();
    while let Some(domain) = unread.pop() {
        let pods = Vec::from_iter(snapshot.annotated_pods(&domain));
        let of_pods = pods.iter().filter_map(|pod| Crew::of_pod(settings, pod));
        let of_parts = snapshot.parts_of(&domain).into_iter().filter_map(|it| Crew::of_part(settings, it));
        let (namespace, mut names) = (&first.namespace, BTreeSet::new());
        for crew in of_pods.chain(of_parts).filter(|crew| crews.insert(*crew)) {
            let announced = owners
                .entry(crew.workload)
                .or_insert_with(|| announced_by(snapshot.owner(namespace, crew.workload), settings));
            names.extend(
                crew.domains_of_pods(snapshot, settings, namespace)
                    .chain(announced.remove(&crew).unwrap_or_default()),
            );
        }
        let named = pods.iter().filter_map(|pod| binding_group(snapshot, pod));
        let members = named
            .filter(|group| groups.insert(group.clone()))
            .flat_map(|group| snapshot.pods_of_group(&group));
        let ours = members.filter(|pod| pod.annotated.as_ref().is_some_and(|it| it.is_ours_to_place()));
        names.extend(
            ours.filter_map(|pod| Some(&snapshot.domain_key_of(pod)?.name)).filter(|name| !name.is_empty()),
        );
        let mut found = Vec::from_iter(names.into_iter().map(|name| Key::new(namespace, name)));
        let stored = snapshot.gang_records_of(&domain).filter(|record| records.insert(&record.meta.key));
        found.extend(stored.flat_map(|record| record.domains()));
        unread.extend(found.into_iter().filter(|key| domains.insert(key.clone())));
    }
    domains
}

impl<'a> Crew<'a> {
    fn new(scope: GangScope, workload: &'a WorkloadId, unit: &'a str, replica: &'a str) -> Option<Self> {
        let replica = (scope == GangScope::Replica).then_some((unit, replica));
        (scope != GangScope::Domain).then_some(Self { workload, replica })
    }

    fn of_pod(settings: &Settings, pod: &'a Pod) -> Option<Self> {
        let it = pod.annotated.as_deref().filter(|it| it.is_ours_to_place())?;
        let position = &it.position;
        Self::new(
            scope_of(settings, &it.intent, it.gang),
            &position.workload,
            &position.unit,
            &position.replica,
        )
    }

    fn of_part(
        settings: &Settings,
        (owner, role, part): (&'a Owner, &'a OwnerRole, &'a Part),
    ) -> Option<Self> {
        let scope = is_due(role).then(|| scope_of(settings, &role.intent, owner.gang))?;
        Self::new(scope, &owner.id, &role.unit, &part.replica)
    }

    fn domains_of_pods(
        self,
        snapshot: &'a Snapshot,
        settings: &Settings,
        namespace: &str,
    ) -> impl Iterator<Item = &'a String> {
        let replica = self.replica.map_or("", |(_, replica)| replica);
        let pods = snapshot.pods_of_workload(Key::new(namespace, &self.workload.name), replica).into_iter();
        let own = pods.filter(move |pod| Self::of_pod(settings, pod) == Some(self));
        // Pods that have lost their index are in the domain with no name, whatever their workload.
        own.filter_map(|pod| Some(&snapshot.domain_key_of(pod)?.name)).filter(|name| !name.is_empty())
    }
}

/// The domains that an owner announces for each of its crews.
fn announced_by<'a>(owner: Option<&'a Owner>, settings: &Settings) -> BTreeMap<Crew<'a>, Vec<&'a String>> {
    let mut by_crew = BTreeMap::<_, Vec<_>>::new();
    for (owner, role) in owner.iter().flat_map(|owner| owner.roles.iter().map(|role| (*owner, role))) {
        let crews =
            role.parts.iter().filter_map(|part| Some((Crew::of_part(settings, (owner, role, part))?, part)));
        crews.for_each(|(crew, part)| by_crew.entry(crew).or_default().push(&part.domain));
    }
    by_crew
}
