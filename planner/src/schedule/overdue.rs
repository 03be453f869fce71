//! Nodes and channels that should have come free must not keep those that wait with them idle for ever.

use std::time::Duration;

use super::memory::{Notes, Timer};
use crate::capacity::{Capacity, Reservation, is_ending, pods_of_entry, reservations_on};
use crate::model::{Domain, DomainUid};
use crate::placement::AvoidedNode;
use crate::snapshot::{NodeInfo, Snapshot};
use crate::timers::Timers;

/// How long after a Pod should have ended, or a node have been let go, that is no longer expected.
pub(super) const OVERDUE_AFTER: Duration = Duration::from_secs(60);
const AT_ONCE: Duration = Duration::from_millis(100);

pub(super) fn forget_what_came_free(snapshot: &Snapshot, notes: &mut Notes) {
    let is_still_busy =
        |node: &NodeInfo| node.has_terminating || node.holders.iter().any(|holder| holder.is_leaving);
    notes.avoided.retain(|name, (why, _)| {
        *why != AvoidedNode::Overdue || snapshot.nodes.get(name).is_some_and(is_still_busy)
    });
    notes.overdue_channels.retain(|(clique, uid)| {
        snapshot
            .ledger(clique)
            .and_then(|it| it.spec.domain(uid))
            .is_some_and(|entry| is_ending(snapshot, entry, false))
    });
}

/// For a node that the domain waits for.
pub(super) fn give_up_if_overdue(
    capacity: &Capacity,
    domain: &Domain,
    node: &NodeInfo,
    notes: &mut Notes,
    timers: &mut Timers<Timer>,
) {
    let mut has_given_up = match node.has_terminating {
        true => is_late(timers, reservations_on(node, None)),
        false => {
            node.is_closed_to(Some(&domain.uid))
                && timers.has_held(Timer::AwaitingNode(node.name.clone()), OVERDUE_AFTER)
        }
    };
    if has_given_up {
        notes.avoid(&node.name, AvoidedNode::Overdue, timers);
    }
    if let Some(ledger) = node.shared.as_ref().filter(|_| !capacity.has_channel(node, &domain.uid, |_| false))
    {
        for entry in ledger.spec.domains.iter().filter(|entry| is_ending(capacity.snapshot, entry, false)) {
            let pods =
                entry.members.iter().flat_map(|member| pods_of_entry(capacity.snapshot, entry, &member.node));
            let (mut pods, uid) = (pods.map(Reservation::Pod).peekable(), DomainUid::new(&entry.uid));
            let is_overdue = match pods.peek() {
                None => timers.has_held(Timer::AwaitingChannelOf(uid.clone()), OVERDUE_AFTER),
                Some(_) => is_late(timers, pods),
            };
            has_given_up |= is_overdue && notes.overdue_channels.insert((ledger.clique.clone(), uid));
        }
    }
    if has_given_up {
        // Nothing in the cluster will change to bring the next plan about.
        timers.plan_again_at(timers.now() + AT_ONCE);
    }
}

fn is_late<'a>(timers: &mut Timers<Timer>, reservations: impl Iterator<Item = Reservation<'a>>) -> bool {
    reservations.filter_map(Reservation::end).any(|end| timers.has_passed(end + OVERDUE_AFTER))
}
