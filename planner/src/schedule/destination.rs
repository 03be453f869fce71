//! A whole place in another clique for a segment that runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::resources::{MoveCause, MovePhase};

use super::move_cause::Urge;
use super::preemption::cheapest_victims;
use super::preemption_bar::Preemptor;
use super::queue::{Entry, Queue};
use super::quota::quota_shortage;
use super::requests::requests;
use super::victims::{Victim, gone};
use super::{Hindrance, PreemptionBar};
use crate::capacity::When;
use crate::gang::{Gang, Segment, Size};
use crate::model::{CliqueId, Domain};
use crate::placement::{Assignment, Network, Packing, PodRequest, Search, Strategy, by_name};
use crate::snapshot::NodeInfo;

pub(super) struct Destination<'a> {
    pub clique: &'a CliqueId,
    /// By name.
    pub nodes: Vec<&'a NodeInfo>,
    /// Those who have yet to be told to go.
    pub victims: Vec<Victim<'a>>,
    pub is_free: bool,
}

/// The place that is stored, or else one that is free, coming free or cleared, in that order.
pub(super) fn destination<'a>(
    queue: &Queue<'a>,
    gang: &Gang<'a>,
    entry: &Entry<'a>,
    domain: &'a Domain,
    urge: Urge,
) -> Result<Destination<'a>, Hindrance> {
    let (snapshot, segment) = (queue.capacity.snapshot, entry.decision.segment);
    // Its first placement there will count every Pod to come, however long those have been waited for.
    let others = requests(snapshot, segment, &Size::of(snapshot, segment), true);
    quota_shortage(snapshot, segment, others.iter()).map_or(Ok(()), |it| Err(Hindrance::Quota(it)))?;
    let placed = BTreeSet::from_iter(segment.placed.iter().map(|it| &it.pod.meta.uid));
    let placed = Vec::from_iter(segment.counted.iter().filter(|it| placed.contains(&it.pod.meta.uid)));
    let replacements =
        Vec::from_iter(placed.iter().map(|pod| PodRequest::replacing(snapshot, **pod, &segment.counted)));
    let mut requests = Vec::from_iter(replacements.iter().chain(&others));
    requests.sort_by_cached_key(|request| request.packing_order());

    // Its own Pods will be gone, and until then could draw their replacements back or keep them away.
    let has_terms = placed.iter().any(|it| it.pod.requirements.terms().next().is_some());
    let own =
        has_terms.then(|| Victim { domains: Vec::new(), pods: placed.iter().map(|it| it.pod).collect() });
    let going = Vec::from_iter(queue.pending_victims.iter().cloned().chain(own));
    let (ended, trial) = (gone(&going), entry.notes.trial(&queue.capacity, domain, false));
    let (tiers, stored) =
        (by_distance(queue, gang, segment, urge.from), segment.move_in(MovePhase::Reserving));
    let all = tiers.concat();
    let among = |cliques| Search {
        base: Packing::new(&trial),
        requests: requests.clone(),
        confined_to: None,
        among: Some(cliques),
        preferred: None,
        strategy: Strategy::Tightest,
    };
    let as_stored = stored.and_then(|record| {
        let nodes = record.spec.nodes.iter().filter_map(|name| snapshot.nodes.get(name));
        let nodes = Vec::from_iter(nodes.filter(|node| node.is_in(&record.to) && *urge.from != record.to));
        let packing = Packing::new(&trial).with_all(&requests, &nodes, When::After(&ended))?;
        Some(Assignment { clique: &record.to, pods: packing.pods })
    });
    let nearest = |when| tiers.iter().find_map(|cliques| among(cliques).best(when));
    let (victims, found) =
        match as_stored.or_else(|| nearest(When::Now)).or_else(|| nearest(When::After(&ended))) {
            Some(found) => (Vec::new(), found),
            None => {
                let priority = preempting_priority(queue, entry, urge).map_err(Hindrance::NoRoom)?;
                cheapest_victims(&among(&all), priority, &going)
                    .map_err(|bar| Hindrance::NoRoom(Some(bar)))?
            }
        };
    let nodes = by_name(&found.pods);
    let is_free = |node: &&'a NodeInfo| {
        trial.check_open(node, When::Now).is_ok() && node.pods().all(|pod| When::After(&ended).keeps(pod))
    };
    let is_free = victims.is_empty() && nodes.iter().all(is_free);
    Ok(Destination { clique: found.clique, nodes, victims, is_free })
}

/// The other cliques, in sets that are equally far from the nearest of the gang's other segments.
fn by_distance<'a>(queue: &Queue<'a>, gang: &Gang, own: &Segment, from: &CliqueId) -> Vec<Vec<&'a CliqueId>> {
    let (snapshot, mut tiers) = (queue.capacity.snapshot, BTreeMap::<_, Vec<_>>::new());
    let network = || queue.network.get_or_init(|| Network::of(snapshot, queue.capacity.settings));
    let siblings =
        gang.segments.iter().filter(|it| it.is_placed && it.key != own.key).filter_map(|it| it.clique);
    let branches = BTreeSet::from_iter(siblings.flat_map(|clique| network().path(clique)));
    for clique in snapshot.nodes.cliques.keys().filter(|clique| *clique != from) {
        let shared = (!branches.is_empty())
            .then(|| network().path(clique).iter().filter(|it| branches.contains(it)).count());
        tiers.entry(Reverse(shared)).or_default().push(clique);
    }
    tiers.into_values().collect()
}

/// The error is `None` if there is nobody to preempt.
fn preempting_priority(
    queue: &Queue,
    Entry { decision, notes, .. }: &Entry,
    urge: Urge,
) -> Result<i32, Option<PreemptionBar>> {
    let has_lower =
        queue.capacity.snapshot.lowest_priority().is_some_and(|lowest| lowest < decision.priority);
    // One that has never been whole may have Pods that never come.
    if !has_lower || notes.pending_victims.is_some() || urge.cause == MoveCause::NeverWhole {
        return Err(None);
    }
    let preemptor = Preemptor {
        pending: decision.segment.counted.iter().collect(),
        requests: Vec::new(),
        promised: 0,
        avoided: notes.avoided.values().map(|(why, _)| *why).collect(),
    };
    preemptor.bar(queue.capacity.settings, false).map_or(Ok(decision.priority), |bar| Err(Some(bar)))
}
