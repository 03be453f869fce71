//! Which nodes a segment holds, expects Pods on, and guards.

use std::rc::Rc;

use jiff::Timestamp;

use super::memory::Notes;
use super::{Choice, Decision, Guard};
use crate::capacity::{Capacity, IncomingPod, Reservation};
use crate::gang::{Chooser, Segment};
use crate::model::Domain;
use crate::snapshot::{NodeId, Snapshot};

/// Whether it has a node that other domains may have too.
pub(super) fn is_sharing(snapshot: &Snapshot, decision: &Decision) -> bool {
    decision.kept.iter().any(|id| snapshot.nodes[*id].is_shared())
}

/// Its nodes on which only terminating Pods are left.
pub(super) fn emptying_nodes(Decision { segment, kept, .. }: &Decision) -> Vec<NodeId> {
    let ending = segment.placed.iter().filter(|it| it.chooser == Chooser::Allocator && !it.pod.is_live());
    let emptying = ending.filter(|it| segment.placed_on(it.node_name).all(|pod| !pod.is_live()));
    emptying.filter_map(|it| Some(it.node?.id)).filter(|id| kept.contains(id)).collect()
}

/// Whether a segment with no pending Pod has room that it may keep for Pods to come, or else give up.
pub(super) fn has_room_at_stake(snapshot: &Snapshot, domain: &Domain, decision: &Decision) -> bool {
    let mut nodes = decision.segment.clique.into_iter().flat_map(|clique| snapshot.nodes.in_clique(clique));
    // On a shared node, the room of a missing Pod is at stake even beside one that runs.
    !emptying_nodes(decision).is_empty()
        || (decision.segment.has_pods_placed_by(Chooser::Allocator)
            && (is_sharing(snapshot, decision)
                || nodes.any(|node| node.is_held_by(&domain.uid) && !decision.kept.contains(&node.id))))
}

/// It returns whether that is news.
pub(super) fn note_unsettled(
    capacity: &mut Capacity,
    domain: &Domain,
    segment: &Segment,
    has_gang_started: bool,
    keeps_shared_room: bool,
) -> bool {
    let is_settled = has_gang_started
        || segment.share.as_ref().is_some_and(|it| it.is_domain_placed)
        || segment.placed.iter().any(|it| it.chooser != Chooser::Allocator && it.pod.is_live());
    let ledgers = || capacity.snapshot.ledgers_of(&domain.meta.key);
    // On a shared node, a placed segment keeps others off only for the moment that its release takes.
    let is_passing = ledgers().all(|ledger| ledger.spec.shared.is_some()) && !keeps_shared_room;
    let is_unsettled = ledgers().next().is_some() && (!is_settled || is_passing);
    match Rc::make_mut(&mut capacity.unsettled) {
        all if is_unsettled => all.insert(domain.uid.clone()),
        all => all.remove(&domain.uid),
    }
}

/// Reserves what was chosen. It returns whether some of that is room on a shared node that may stay empty for long.
pub(super) fn hold_choice<'a>(
    capacity: &mut Capacity<'a>,
    domain: &'a Domain,
    decision: &mut Decision<'a>,
    lent_until: Option<Timestamp>,
) -> bool {
    let Decision {
        segment,
        choice: Choice { assigned, awaited, backfill, owed, .. },
        kept,
        expected,
        guarded,
        ..
    } = decision;
    let (uid, saved) = (&domain.uid, backfill.iter().flat_map(|(_, nodes)| nodes));
    let keeps_room = !expected.is_empty()
        || awaited.iter().chain(saved.clone()).next().is_some()
        || assigned.iter().any(|it| it.pod.is_none());
    expected.extend(assigned.iter().map(|it| it.node.id).chain(awaited.iter().map(|node| node.id)));
    let reservations = (assigned.iter().map(|it| (it.node, Reservation::Assigned(uid))))
        .chain(awaited.iter().map(|node| (*node, Reservation::Awaited(uid))))
        .chain(saved.map(|node| (*node, Reservation::Backfill(uid, lent_until))));
    for (node, reservation) in reservations {
        capacity.promise(node, reservation);
        guarded.extend(segment.placed_on(&node.name).next().is_none().then_some((node.id, Guard::Newcomer)));
        // What is saved for a gang that has no place is not its to hold.
        let is_saved = matches!(reservation, Reservation::Backfill(..));
        kept.extend((node.is_held_by(uid) && !is_saved).then_some(node.id));
    }
    guarded.extend(owed.iter().map(|node| (node.id, Guard::Newcomer)));
    for it in assigned.iter() {
        // A shared node offers its device to other domains' Pods that the scheduler places.
        guarded.extend((it.pod.is_none() && it.node.is_shared()).then_some((it.node.id, Guard::Newcomer)));
        let (requirements, is_direct) = (it.requirements.clone(), it.is_direct);
        capacity.expect(IncomingPod { domain: uid, node: it.node, requirements, is_direct });
    }
    keeps_room && is_sharing(capacity.snapshot, decision)
}

/// Says for each guarded node what it waits for.
pub(super) fn sort_guards(
    snapshot: &Snapshot,
    Decision { choice, guarded, evictions, .. }: &mut Decision,
    notes: &Notes,
) {
    for (id, guard) in guarded {
        // A victim's replacement may be pending before the victim has gone.
        if !evictions.is_empty() || notes.last_nodes.values().any(|name| *name == snapshot.nodes[*id].name) {
            *guard = Guard::Replacement;
        } else if choice.assigned.iter().any(|it| it.node.id == *id && it.pod.is_some()) {
            *guard = Guard::Release;
        }
    }
}
