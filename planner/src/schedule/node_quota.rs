//! A namespace's domains close no more nodes than its GPU quota comes to. A quota alone counts only the GPUs that Pods ask for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cliquet_api::names::GPU;
use cliquet_api::reason::Reason;
use cliquet_api::words::counted;

use super::{Choice, Wait};
use crate::gang::Segment;
use crate::model::{Domain, DomainUid, Quota, Supply};
use crate::snapshot::{NodeId, NodeInfo, Snapshot};
use crate::wait::WaitReason;

/// For each namespace that was asked about, the nodes that each of its domains has, or has been given in this plan.
#[derive(Default)]
pub(super) struct ClosedNodes<'a>(HashMap<&'a str, BTreeMap<&'a DomainUid, BTreeSet<NodeId>>>);

/// A segment, and all the nodes that it is to have.
pub(super) type Wish<'a> = (&'a Segment<'a>, &'a Domain, Vec<&'a NodeInfo>);

impl<'a> ClosedNodes<'a> {
    /// Grants the wishes of some segments of one namespace, all or none.
    pub fn grant(&mut self, snapshot: &'a Snapshot, wishes: &[Wish<'a>]) -> Result<(), WaitReason> {
        let is_new = |(_, domain, nodes): &&Wish| {
            nodes.iter().any(|it| !it.is_shared() && !it.is_held_by(&domain.uid))
        };
        let Some((segment, ..)) = wishes.iter().find(is_new) else { return Ok(()) };
        let Some((quota, limit)) = gpu_limit(snapshot, segment) else { return Ok(()) };
        let closed = |nodes: &mut dyn Iterator<Item = &NodeInfo>| {
            nodes.filter(|it| !it.is_shared()).map(|it| it.id).collect()
        };
        let namespace = segment.key.namespace.as_str();
        let known = self.0.entry(namespace).or_insert_with(|| {
            snapshot
                .domains_in(namespace)
                .map(|it| (&it.uid, closed(&mut snapshot.nodes_held_by(it))))
                .collect()
        });
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for (segment, domain, nodes) in wishes {
            let of_siblings = known.get(&domain.uid).filter(|_| !segment.is_sole()).into_iter().flatten();
            let own: BTreeSet<_> = closed(&mut nodes.iter().copied());
            wanted.entry(&domain.uid).or_default().extend(of_siblings.chain(&own));
        }
        let others = known.iter().filter(|(uid, _)| !wanted.contains_key(*uid)).map(|(_, nodes)| nodes);
        let nodes: BTreeSet<&NodeId> = others.chain(wanted.values()).flatten().collect();
        let gpus = nodes.iter().map(|id| snapshot.nodes[**id].supply().map_or(0, Supply::gpus));
        // The quota is rounded up to whole nodes.
        if gpus.clone().sum::<i64>() - gpus.max().unwrap_or(0) < limit {
            known.extend(wanted);
            return Ok(());
        }
        let message = format!(
            "its namespace's domains would have {} to themselves, which is more than the {} of the ResourceQuota {quota} come to",
            counted(nodes.len(), "node"),
            counted(limit, "GPU")
        );
        Err(WaitReason::new(Reason::NodeQuota, message))
    }

    /// Leaves a segment that is refused only the nodes that it has.
    pub fn limit(
        &mut self,
        snapshot: &'a Snapshot,
        segment: &'a Segment<'a>,
        domain: &'a Domain,
        choice: Choice<'a>,
    ) -> Choice<'a> {
        let Err(wait) = self.grant(snapshot, &[wish(segment, domain, &choice)]) else { return choice };
        let mut assigned = choice.assigned;
        assigned.retain(|it| segment.is_placed && !segment.starts_run && it.node.is_held_by(&domain.uid));
        let is_left = |uid: &str| !assigned.iter().filter_map(|it| it.pod).any(|it| it.pod.meta.uid == uid);
        let pods = segment.pending.iter().map(|it| it.pod).filter(|pod| is_left(&pod.meta.uid)).collect();
        Choice { assigned, waits: vec![(pods, Wait::NodeQuota(wait))], ..Choice::default() }
    }
}

pub(super) fn wish<'a>(segment: &'a Segment<'a>, domain: &'a Domain, choice: &Choice<'a>) -> Wish<'a> {
    // More may be saved up than it is going to take.
    let saved = choice.backfill.iter().flat_map(|(_, nodes)| nodes).take(segment.counted.len().max(1));
    // Work that makes way for it still counts afterwards.
    let moved = choice.moves.iter().filter(|it| it.domain.meta.key.namespace == segment.key.namespace);
    let further = saved.chain(&choice.cleared).chain(moved.flat_map(|it| &it.nodes));
    (segment, domain, segment.own_nodes().chain(choice.nodes()).chain(further.copied()).collect())
}

/// The GPUs that the namespace may have, and a quota that says so. There is no limit if its Pods ask for some in a way that has none.
fn gpu_limit<'a>(snapshot: &'a Snapshot, segment: &Segment) -> Option<(&'a str, i64)> {
    let quotas = snapshot.quotas_in(&segment.key.namespace);
    let tightest =
        |way: usize| quotas.iter().filter_map(|it: &&'a Quota| Some((it.gpus[way]?, it.name.as_str()))).min();
    let limits = [tightest(0), tightest(1)];
    let (_, name) = limits.into_iter().flatten().max()?;
    let mut pods = segment.pending.iter().map(|it| it.pod).chain(segment.placed.iter().map(|it| it.pod));
    let is_limited = pods.all(|pod| {
        let mut claims =
            pod.requirements.claims.iter().filter_map(|(_, it)| snapshot.wants(&segment.key.namespace, it));
        (limits[0].is_some() || pod.requirements.demand.get(GPU) == 0)
            && (limits[1].is_some() || claims.all(|it| it.gpus == 0))
    });
    is_limited
        .then(|| (name, limits.into_iter().flatten().map(|(gpus, _)| gpus).fold(0, i64::saturating_add)))
}
