//! The Pods of a circle by the replica that each is in, as those should not be parted.

use std::collections::BTreeMap;

use super::expected::Source;
use crate::model::Pod;

#[derive(Default)]
pub(super) struct Replica<'a> {
    /// With the Pods that have yet to come.
    pub size: usize,
    /// Each with its number in the replica, if it has one.
    pub pods: Vec<(&'a Pod, Option<usize>)>,
}

/// In the order of their workloads. Where those do not account for the size, all Pods are one replica.
pub(super) fn replicas<'a>(pods: &[&'a Pod], expected: usize, sources: &[Source]) -> Vec<Replica<'a>> {
    let unnumbered =
        |pods: Vec<&'a Pod>, size| Replica { size, pods: pods.into_iter().map(|pod| (pod, None)).collect() };
    let unowned = Vec::from_iter(pods.iter().copied().filter(|pod| !sources.iter().any(|it| it.makes(pod))));
    let live = unowned.iter().filter(|pod| pod.is_live()).count();
    if sources.iter().map(|it| it.total()).sum::<usize>() + live != expected {
        return vec![unnumbered(pods.to_vec(), expected)];
    }
    let units =
        sources.chunk_by(|one, next| one.owner.id == next.owner.id && one.role.unit == next.role.unit);
    units.flat_map(|roles| of_unit(pods, roles)).chain([unnumbered(unowned, live)]).collect()
}

fn of_unit<'a>(pods: &[&'a Pod], roles: &[Source]) -> Vec<Replica<'a>> {
    let mut seen = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        let Some((position, at)) = pod.position().zip(roles.iter().position(|it| it.makes(pod))) else {
            continue;
        };
        let before: usize = roles[..at].iter().map(|it| it.role.pods as usize).sum();
        let own = position.ordinal.and_then(|it| it.checked_sub(roles[at].role.numbering.first_ordinal));
        let name = (position.replica.len(), &position.replica);
        seen.entry(name).or_default().push((*pod, own.map(|own| before + own as usize)));
    }
    let count = roles.iter().map(|it| it.role.replicas as usize).max().unwrap_or(0).max(seen.len());
    let mut seen = seen.into_values();
    let all = (0..count).map(|number| {
        let having = roles.iter().filter(|it| number < it.role.replicas as usize);
        Replica { size: having.map(|it| it.role.pods as usize).sum(), pods: seen.next().unwrap_or_default() }
    });
    all.collect()
}
