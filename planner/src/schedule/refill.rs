//! Room for the further Pods of a segment that has its clique: replacements, a scale-up, or the rest of a start.

use std::collections::BTreeSet;

use super::memory::Notes;
use super::ranks::Trays;
use super::{Choice, Wait};
use crate::capacity::{Gone, When};
use crate::gang::Segment;
use crate::placement::{Packing, PodRequest, Search, nodes_in_order};
use crate::snapshot::NodeInfo;

/// Assigns what fits, and leaves in the search the pending Pods that do not.
pub(super) fn refill<'t, 'a>(
    search: &mut Search<'t, 'a>,
    segment: &Segment,
    size: usize,
    notes: &Notes,
    vacated: &BTreeSet<String>,
    choice: &mut Choice<'a>,
) {
    let all = segment
        .clique
        .map(|clique| nodes_in_order(search.snapshot(), clique, search.domain()))
        .unwrap_or_default();
    let own: Vec<_> = all.iter().copied().filter(|node| node.is_held_by(search.domain())).collect();
    // As at first placement, so that a small Pod that comes early does not take a large one's node.
    let mut whole = search.base.clone();
    let trays = Trays::new(&segment.key, own.iter().copied(), size);
    let mut seat = |request| {
        go_back(&mut whole, request, &own, notes)
            || trays.seat(&mut whole, request)
            || whole.first_fit(request, &own, When::Now)
    };
    let whole = search.requests.iter().all(|request| seat(request)).then_some(whole);
    if let Some(whole) = whole.or_else(|| pack(&search.base, &search.requests, &own)) {
        search.requests.clear();
        return choice.assign(&whole.pods);
    }

    let (mut pending, to_come): (Vec<_>, Vec<_>) =
        search.requests.iter().copied().partition(|it| it.pod.is_some());
    let not_vacated = |nodes: &[&'a NodeInfo]| {
        Vec::from_iter(nodes.iter().copied().filter(|it| !vacated.contains(&it.name)))
    };
    let (start, waiting) = (search.base.clone(), pending.clone());
    let (packing, open, all) = (&mut search.base, not_vacated(&own), not_vacated(&all));
    pending.retain(|request| !go_back(packing, request, &own, notes));
    pending.retain(|request| !packing.first_fit(request, &open, When::Now));
    choice.assign(&packing.pods);
    pending.retain(|request| {
        let is_awaited = packing.first_fit(request, &open, When::After(&Gone::default()));
        if let Some((_, node)) = packing.pods.last().filter(|_| is_awaited) {
            choice.wait(&[request], Wait::Forerunner { node: node.name.clone() });
            choice.awaited.push(node);
        }
        !is_awaited
    });
    let mut given = packing.pods.len();
    pending.retain(|request| !packing.first_fit(request, &all, When::Now));
    if !pending.is_empty()
        && let Some(better) = pack(&start, &waiting, &all)
    {
        (*packing, *choice, given) = (better, Choice::default(), 0);
        pending.clear();
    }
    // Nodes are kept for Pods to come, but after first placement taken for them only in place of others.
    let nobody = Gone::default();
    let is_taken = |node: &&'a NodeInfo| {
        let takes = |when| to_come.iter().any(|request| start.check(request, node, when).is_ok());
        segment.placed_on(&node.name).next().is_none() && !takes(When::After(&nobody)) && takes(When::Emptied)
    };
    let taken = Vec::from_iter(own.iter().copied().filter(is_taken));
    let (before, mut is_whole) = (packing.clone(), true);
    to_come.iter().for_each(|request| is_whole &= packing.first_fit(request, &own, When::Now));
    if !is_whole && !taken.is_empty() && segment.is_placed {
        match pack(&before, &to_come, &all) {
            Some(elsewhere) => *packing = elsewhere,
            None => choice.awaited.extend(&taken),
        }
        choice.taken = taken;
    }
    choice.assign(&packing.pods[given..]);
    search.requests = pending;
}

/// Puts a replacement where the Pod before it was.
fn go_back<'t, 'a>(
    packing: &mut Packing<'t, 'a>,
    request: &'t PodRequest<'a>,
    own: &[&'a NodeInfo],
    notes: &Notes,
) -> bool {
    let name = request.pod.and_then(|it| notes.last_nodes.get(it.annotated.identity.as_ref()?));
    packing.first_fit(
        request,
        own.iter().copied().find(|node| Some(&node.name) == name).as_slice(),
        When::Now,
    )
}

fn pack<'t, 'a>(
    base: &Packing<'t, 'a>,
    requests: &[&'t PodRequest<'a>],
    nodes: &[&'a NodeInfo],
) -> Option<Packing<'t, 'a>> {
    base.has_bulk(requests, nodes.iter().copied(), When::Now)
        .then(|| base.with_all(requests, nodes, When::Now))?
}
