//! Takes a move from its cause to the point of no return: a whole place that is stored, free and tainted.

use std::time::Duration;

use cliquet_api::resources::{MoveCause, MovePhase, MoveSpec};

use super::budgets::budgets_of;
use super::destination::{Destination, destination};
use super::hindrance::{hindrance, still_ending};
use super::memory::LastSearch;
use super::move_cause::{Urge, urge};
use super::moves::keep_new_place;
use super::overdue::{OVERDUE_AFTER, give_up_if_overdue};
use super::queue::{Entry, Mode, Queue};
use super::{Hindrance, MoveStep, Outlook, Trouble};
use crate::gang::Gang;
use crate::model::{CliqueId, Domain, Key, Pod};
use crate::snapshot::NodeInfo;

/// A segment may wait for days, and each search covers the whole cluster.
const SEARCH_EVERY: Duration = Duration::from_secs(5);
const RATE_CHECK_EVERY: Duration = Duration::from_secs(60);

pub(super) fn consider_move<'a>(queue: &mut Queue<'a>, gang: &Gang<'a>, entry: &mut Entry<'a>) {
    let (segment, last) = (entry.decision.segment, entry.notes.last_search.take());
    let is_free_to = segment.stored_move.is_none() || segment.move_in(MovePhase::Reserving).is_some();
    let Some(domain) = segment.domain.filter(|_| is_free_to) else { return };
    let Some(urge) = urge(&queue.capacity, queue.health, &entry.decision, &entry.notes, &mut entry.timers)
    else {
        return;
    };
    let (mut outlook, mut elsewhere) = (outlook(queue, entry, urge), None);
    if matches!(outlook, Outlook::Now | Outlook::NotAllowed) {
        entry.timers.include_in_next_plan();
        let is_moving = outlook == Outlook::Now;
        let last =
            last.filter(|it| !is_moving || it.found.is_err()).and_then(|it| it.if_current(queue, entry));
        let search = match last {
            Some(last) => last,
            None => match destination(queue, gang, entry, domain, urge)
                .and_then(|it| within_quota(queue, entry, domain, it, is_moving))
            {
                Ok(place) if is_moving => return reserve(queue, entry, domain, urge, place),
                found => LastSearch {
                    at: entry.timers.now(),
                    is_outdated: false,
                    found: found.map(|it| it.clique.clone()),
                },
            },
        };
        match search.found.clone() {
            Ok(clique) => elsewhere = Some(clique),
            Err(why) if is_moving => outlook = Outlook::Hindered(why),
            Err(_) => {}
        }
        entry.notes.last_search = Some(Box::new(search));
    }
    note_trouble(entry, urge, outlook, elsewhere);
}

fn within_quota<'a>(
    queue: &mut Queue<'a>,
    entry: &Entry<'a>,
    domain: &'a Domain,
    place: Destination<'a>,
    is_moving: bool,
) -> Result<Destination<'a>, Hindrance> {
    let wish = is_moving.then(|| (entry.decision.segment, domain, place.nodes.clone()));
    queue
        .closed
        .grant(queue.capacity.snapshot, wish.as_slice())
        .map_err(|it| Hindrance::NodeQuota(it.message))?;
    Ok(place)
}

fn outlook(queue: &Queue, Entry { decision, timers, .. }: &mut Entry, urge: Urge) -> Outlook {
    let (segment, Some(due)) = (decision.segment, urge.due) else { return Outlook::NotAllowed };
    let pods = Vec::from_iter(segment.placed.iter().copied().filter(|it| it.pod.is_live()));
    let is_due = timers.has_passed(due);
    // One that has not started may have by its eviction. A group that was never whole must not wait for that.
    let counts = |pod: &Pod| urge.cause != MoveCause::NeverWhole || !pod.is_pending;
    let own = hindrance(&queue.capacity, queue.health, &pods, urge.ignores_budgets, counts);
    if let Some(why) = own.or_else(|| still_ending(segment, OVERDUE_AFTER, timers)) {
        is_due.then(|| timers.include_in_next_plan());
        Outlook::Hindered(why)
    } else if !is_due {
        Outlook::At(due)
    } else if urge.cause == MoveCause::Fault
        && segment.stored_move.is_none()
        && queue.moves_this_hour >= queue.capacity.settings.moves_per_hour
    {
        timers.plan_again_at(timers.now() + RATE_CHECK_EVERY);
        Outlook::Hindered(Hindrance::TooManyMoves)
    } else {
        Outlook::Now
    }
}

impl LastSearch {
    fn if_current(mut self, queue: &Queue, entry: &mut Entry) -> Option<Self> {
        self.is_outdated |= !queue.changed.is_empty();
        (!self.is_outdated || !entry.timers.has_passed(self.at + SEARCH_EVERY)).then_some(self)
    }
}

fn note_trouble<'a>(
    Entry { decision, timers, .. }: &mut Entry<'a>,
    urge: Urge<'a>,
    outlook: Outlook,
    elsewhere: Option<CliqueId>,
) {
    match (urge.cause, urge.due) {
        (MoveCause::Fault, _) => decision.trouble = Some(Trouble::CliqueShort { outlook, elsewhere }),
        (MoveCause::Drain, Some(deadline)) => {
            let hindrance = if let Outlook::Hindered(why) = outlook { Some(why) } else { None };
            let is_due = deadline <= timers.now();
            decision.trouble.get_or_insert(Trouble::Draining {
                clique: urge.from,
                deadline,
                is_due,
                hindrance,
            });
        }
        _ => {}
    }
}

pub(super) fn reserve<'a>(
    queue: &mut Queue<'a>,
    entry: &mut Entry<'a>,
    domain: &'a Domain,
    urge: Urge<'a>,
    place: Destination<'a>,
) {
    let (Destination { clique, nodes, victims, is_free }, segment) = (place, entry.decision.segment);
    let spec = reserving(&segment.key, domain, urge, clique, &nodes);
    let is_stored = segment.stored_move.is_some_and(|it| it.spec == spec);
    queue.moves_this_hour += usize::from(urge.cause == MoveCause::Fault && segment.stored_move.is_none());
    // Nobody is preempted until the whole place is stored, so that any leader uses their room.
    if !victims.is_empty() && (is_stored || queue.mode == Mode::Forecast) {
        entry.decision.choice.victims = victims;
        queue.preempt(entry);
    }
    let Entry { decision, notes, timers } = entry;
    let mut budgets = budgets_of(queue.capacity.snapshot, segment);
    let is_ready = is_free
        && nodes.iter().all(|node| is_guarded(node, domain))
        && budgets.is_disjoint(&queue.busy_budgets);
    decision.move_step = match (is_stored, is_ready) {
        (false, _) => Some(MoveStep::Store(spec)),
        (true, false) => None,
        (true, true) => {
            queue.busy_budgets.append(&mut budgets);
            Some(MoveStep::Store(MoveSpec { phase: MovePhase::Evicting, ..spec }))
        }
    };
    nodes.iter().for_each(|node| give_up_if_overdue(&queue.capacity, domain, node, notes, timers));
    keep_new_place(&mut queue.capacity, domain, decision, &nodes, timers);
    queue.claimed.insert(clique.clone());
    decision.trouble = Some(Trouble::Moving {
        cause: urge.cause,
        phase: MovePhase::Reserving,
        to: clique,
        nodes,
        hindrance: None,
    });
}

pub(super) fn reserving(
    segment: &Key,
    domain: &Domain,
    urge: Urge,
    to: &CliqueId,
    nodes: &[&NodeInfo],
) -> MoveSpec {
    MoveSpec {
        namespace: segment.namespace.clone(),
        domain: segment.name.clone(),
        domain_uid: domain.uid.to_string(),
        cause: urge.cause,
        phase: MovePhase::Reserving,
        from: urge.from.to_string(),
        to: to.to_string(),
        nodes: nodes.iter().map(|node| node.name.clone()).collect(),
        ignores_budgets: urge.ignores_budgets,
    }
}

/// A shared node has one taint for all its domains, and one on which Kueue has placed a Pod gets none.
pub(super) fn is_guarded(node: &NodeInfo, domain: &Domain) -> bool {
    node.tainted_for().is_some_and(|uid| node.is_shared() || uid == &*domain.uid)
        || node.pods().any(|pod| pod.is_placed_by_kueue)
}
