//! Further nodes in each of a gang's racks, on which only a lower priority runs. A replacement takes one back by preemption.

use std::collections::{BTreeSet, HashSet};

use super::budgets::budgets_spent;
use super::queue::{Entry, Queue, Turns};
use super::victims::{gone, victims_below};
use super::{Spares, Trouble};
use crate::capacity::{Reservation, When};
use crate::model::{CliqueId, Domain};
use crate::placement::{Packing, PodRequest};
use crate::snapshot::{NodeId, NodeInfo};

/// The first of the gang's segments in a clique keeps them for all.
pub(super) fn keep_spares<'a>(queue: &mut Queue<'a>, Turns { gang, entries, .. }: &mut Turns<'a>) {
    if gang.spares == 0 {
        return;
    }
    let decisions = entries.iter().map(|it| &it.decision);
    let own = HashSet::from_iter(
        decisions.flat_map(|it| it.kept.iter().copied().chain(it.choice.nodes().map(|node| node.id))),
    );
    let mut served = BTreeSet::new();
    for entry in
        entries.iter_mut().filter(|it| !it.decision.trouble.as_ref().is_some_and(Trouble::is_leaving))
    {
        let (segment, priority) = (entry.decision.segment, entry.decision.priority);
        let chosen = || entry.decision.choice.assigned.first()?.node.clique.as_ref();
        let clique = segment.clique.filter(|_| segment.is_placed).or_else(chosen);
        let Some((domain, clique)) = segment.domain.zip(clique).filter(|(_, clique)| served.insert(*clique))
        else {
            continue;
        };
        let mut nodes = candidates(queue, entry, domain, clique, &own);
        nodes.truncate(gang.spares);
        // A promise to another gang can lapse with no change in the cluster.
        let is_promised =
            |node: &NodeInfo| !own.contains(&node.id) && queue.capacity.promise_on(node).is_some();
        if nodes.len() < gang.spares && queue.capacity.snapshot.nodes.in_clique(clique).any(is_promised) {
            entry.timers.include_in_next_plan();
        }
        for node in &nodes {
            if node.spare.is_none() && queue.capacity.promise_on(node).is_none() {
                queue.capacity.promise(node, Reservation::Spare(&domain.uid, priority));
                queue.claimed.insert(clique.clone());
            }
        }
        // Until it is placed they are only promised. A note on the node would also bind the gangs before it in the queue.
        entry.decision.spares = segment.is_placed.then_some(Spares { clique, wanted: gang.spares, nodes });
    }
}

/// Those that it has, and then the best.
fn candidates<'a>(
    queue: &Queue<'a>,
    entry: &Entry<'a>,
    domain: &'a Domain,
    clique: &CliqueId,
    own: &HashSet<NodeId>,
) -> Vec<&'a NodeInfo> {
    let (capacity, segment) = (&queue.capacity, entry.decision.segment);
    let (snapshot, Some(model)) = (capacity.snapshot, segment.counted.first()) else { return Vec::new() };
    let is_ours = |node: &NodeInfo| node.spare.as_ref().is_some_and(|it| it.domain == domain.uid);
    let others = snapshot.nodes.in_clique(clique).filter(|node| !own.contains(&node.id));
    let mut nodes = Vec::from_iter(others.filter(|node| node.spare.is_none() || is_ours(node)));
    let may_preempt = capacity.settings.preemption && model.pod.may_preempt && !nodes.is_empty();
    let priority = if may_preempt { entry.decision.priority } else { i32::MIN };
    let mut borrowers = victims_below(capacity, clique, priority, &domain.uid);
    borrowers.retain(|victim| budgets_spent(snapshot, [victim]).is_some());
    let (returned, trial) = (gone(&borrowers), entry.notes.trial(capacity, domain, true));
    let request = PodRequest::replacing(snapshot, *model, &segment.counted);
    // A domain that has just been placed looks as if it would leave, and its priority does not show yet.
    let is_settled = |node: &NodeInfo| {
        node.is_shared() || node.holders.iter().all(|it| returned.domains.contains(&*it.uid))
    };
    nodes.retain(|node| {
        (is_ours(node) || is_settled(node))
            && Packing::new(&trial).check(&request, node, When::After(&returned)).is_ok()
    });
    nodes.sort_by_key(|node| (!is_ours(node), node.is_suspect, -snapshot.free_gpus(node)));
    nodes
}
