//! Which Pods of a hand-written domain must share a clique.

use std::collections::BTreeMap;

use cliquet_api::domain::short_hash;

use super::racks::dictated_cliques;
use crate::model::{Domain, Pod};
use crate::snapshot::Snapshot;

/// It starts the name of a circle whose clique is not Cliquet's to choose.
const DICTATED: char = 'c';

/// Some of a domain's Pods, in the order of their workloads.
pub(super) struct Circle<'a> {
    /// It stands for the clique affinity or the selector that ties them. The other Pods are a circle with no name.
    pub name: Option<String>,
    pub pods: Vec<&'a Pod>,
}

/// All that claim a domain, whoever places them, but for launchers.
pub(super) fn members<'a>(snapshot: &'a Snapshot, domain: &'a Domain) -> Vec<&'a Pod> {
    let users = snapshot.users(domain).map(|(_, pod)| pod).filter(|pod| pod.annotated.is_none());
    let opted_in = snapshot.annotated_pods(&domain.meta.key).filter(|pod| pod.has_opted_in());
    let mut all = Vec::from_iter(
        opted_in
            .chain(users.filter(|pod| !snapshot.is_launcher(&pod.requirements) && !pod.belongs_to_node())),
    );
    // By length first, so that replica 10 follows 9.
    all.sort_by_key(|pod| {
        let place = pod
            .position()
            .map(|it| (&it.workload, &it.unit, it.replica.len(), &it.replica, &it.role, it.ordinal));
        (place, &pod.meta.key)
    });
    all.dedup_by_key(|pod| &pod.meta.uid);
    all
}

/// A Pod is in one circle with all that its terms select.
pub(super) fn circles<'a>(members: &[&'a Pod]) -> Vec<Circle<'a>> {
    let mut terms = BTreeMap::<_, (_, Vec<_>)>::new();
    for (position, pod) in members.iter().enumerate() {
        for term in pod.requirements.clique_terms() {
            terms.entry(term.selector_text()).or_insert_with(|| (term, Vec::new())).1.push(position);
        }
    }
    let mut names: Vec<Option<&String>> = vec![None; members.len()];
    for (text, (term, holders)) in &terms {
        let selected = (0..members.len()).filter(|at| term.selects(&members[*at].requirements));
        let tied = Vec::from_iter(selected.chain(holders.iter().copied()));
        let mut merged = Vec::from_iter(tied.iter().filter_map(|at| names[*at]));
        merged.sort();
        merged.dedup();
        let name = Some(merged.first().copied().unwrap_or(text));
        names.iter_mut().filter(|it| it.is_some_and(|it| merged.contains(&it))).for_each(|it| *it = name);
        tied.into_iter().for_each(|at| names[at] = name);
    }
    let (mut circles, mut positions) = (Vec::new(), BTreeMap::new());
    for (pod, name) in members.iter().zip(names) {
        let at = *positions.entry(name).or_insert(circles.len());
        if at == circles.len() {
            circles.push(Circle {
                name: name.map(|text| format!("a{}", short_hash([&**text]))),
                pods: Vec::new(),
            });
        }
        circles[at].pods.push(*pod);
    }
    circles
}

/// Takes out of the circle with no name those that Kueue or their selectors have parted among cliques.
pub(super) fn by_dictated_clique<'a>(snapshot: &Snapshot, mut circles: Vec<Circle<'a>>) -> Vec<Circle<'a>> {
    let Some(untied) = circles.iter_mut().find(|it| it.name.is_none()) else { return circles };
    let cliques = dictated_cliques(snapshot, &untied.pods);
    let first = cliques.iter().flatten().next();
    let are_parted = cliques.iter().flatten().any(|it| Some(it) != first);
    let mut named = BTreeMap::<_, Vec<_>>::new();
    for (pod, clique) in std::mem::take(&mut untied.pods).into_iter().zip(&cliques) {
        let name = match pod.awaits_release() {
            true => clique
                .filter(|_| are_parted || pod.has_kueue_topology)
                .map(|it| format!("{DICTATED}{}", short_hash([&**it]))),
            false => (pod.annotated.as_ref().and_then(|it| it.segment_name.as_deref()))
                .filter(|it| it.starts_with(DICTATED))
                .map(str::to_owned),
        };
        name.map_or(&mut untied.pods, |name| named.entry(name).or_default()).push(pod);
    }
    circles.retain(|it| !it.pods.is_empty());
    circles.extend(named.into_iter().map(|(name, pods)| Circle { name: Some(name), pods }));
    circles
}
