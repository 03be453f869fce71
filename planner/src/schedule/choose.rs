//! One segment's choice, which changes nothing: room now, room soon, preemption, or waiting.

use std::collections::BTreeSet;

use super::backfill::backfill_reservation;
use super::kueue::object_to_kueues_choice;
use super::memory::Notes;
use super::preemption::cheapest_victims;
use super::preemption_bar::bar_to_preemption;
use super::refill::refill;
use super::victims::{Victim, gone};
use super::{Choice, Wait};
use crate::capacity::{Capacity, Claimant, When};
use crate::gang::{Chooser, Segment, Size};
use crate::model::{CliqueId, Domain};
use crate::placement::{Assignment, NoFit, Packing, PodRequest, Search, Strategy, Trial, explain};

/// All that a choice rests on.
pub(super) struct Turn<'t, 'a> {
    pub capacity: &'t Capacity<'a>,
    pub pending_victims: &'t [Victim<'a>],
    pub segment: &'a Segment<'a>,
    pub domain: &'a Domain,
    pub size: &'t Size,
    pub requests: &'t [PodRequest<'a>],
    pub notes: &'t Notes,
    pub standing: Standing,
}

pub(super) struct Standing {
    pub priority: i32,
    /// Whether all that makes it up has had time to show itself.
    pub is_complete: bool,
    /// Whether it has been overtaken for long enough, and no gang before it has.
    pub may_backfill: bool,
    /// Whether it preempts only once its claims exist.
    pub needs_claims: bool,
    /// The nodes that only a certain Pod's replacement may have.
    pub vacated: BTreeSet<String>,
}

impl<'a> Turn<'_, 'a> {
    /// The choice among these cliques or all, and if it found no room the clique that came nearest.
    pub fn choose(&self, among: Option<&[&'a CliqueId]>) -> (Choice<'a>, Option<&'a CliqueId>) {
        let (segment, trial, mut choice) = (self.segment, self.trial(), Choice::default());
        let mut search = Search {
            base: Packing::new(&trial),
            requests: self.requests.iter().collect(),
            confined_to: segment.clique.filter(|clique| segment.is_placed || self.is_leaving(clique)),
            among,
            preferred: segment.clique.filter(|clique| self.is_entering(clique)),
            strategy: if self.size.is_known { Strategy::Tightest } else { Strategy::Emptiest },
        };
        if segment.is_placed || segment.pending.is_empty() {
            refill(&mut search, segment.clique, self.notes, &self.standing.vacated, &mut choice);
        } else if !self.standing.is_complete {
            // Until it is known what comes, the segment keeps what it has.
            let nodes =
                segment.clique.into_iter().flat_map(|clique| self.capacity.snapshot.nodes.in_clique(clique));
            let own = nodes.filter(|node| {
                node.is_held_by(&self.domain.uid) && trial.check_open(node, When::Now).is_ok()
            });
            return (Choice { awaited: own.collect(), ..choice }, None);
        } else if let Some(assignment) = search.best(When::Now) {
            choice.assign(&assignment.pods);
            return (choice, None);
        }
        if search.requests.is_empty() {
            return (choice, None);
        }
        let (wait, roomiest) = self.make_room(&search, &mut choice);
        choice.wait(&search.requests, wait);
        (choice, roomiest)
    }

    fn trial(&self) -> Trial<'_, 'a> {
        let (capacity, notes) = (self.capacity, self.notes);
        let avoided = notes
            .avoided
            .iter()
            .filter_map(|(name, (why, _))| Some((capacity.snapshot.nodes.get(name)?.id, *why)));
        let claimant = Claimant { domain: &self.domain.uid, is_placed: self.segment.is_placed };
        Trial {
            capacity,
            claimant,
            avoided: avoided.collect(),
            overdue_channels: &notes.overdue_channels,
            effort: Default::default(),
        }
    }

    /// Whether terminating Pods still run in that clique. One on a dead node may never end, and does not count.
    fn is_leaving(&self, clique: &CliqueId) -> bool {
        let ours = self.segment.placed.iter().filter(|it| it.chooser == Chooser::Allocator);
        ours.filter_map(|it| it.node).any(|node| node.is_in(clique) && node.is_up())
    }

    /// Whether a first placement in that clique is under way.
    fn is_entering(&self, clique: &CliqueId) -> bool {
        let chosen = self.domain.choice.as_ref().map(|(_, version)| *version);
        let ledger = self.capacity.snapshot.ledger(clique);
        ledger.is_some_and(|it| Some(it.meta.version) == chosen || it.spec.domain(&self.domain.uid).is_some())
    }

    /// For Pods that do not fit now.
    fn make_room(&self, search: &Search<'_, 'a>, choice: &mut Choice<'a>) -> (Wait, Option<&'a CliqueId>) {
        let cut_off = search.base.trial.effort.take_cut_off();
        let mut await_room =
            |found: &Assignment<'_, 'a>| choice.awaited.extend(found.pods.iter().map(|(_, node)| *node));
        if let Some(found) = search.best(When::After(&gone(self.pending_victims))) {
            await_room(&found);
            let all = search.base.pods.iter().chain(&found.pods);
            let busy = all.filter(|(request, node)| search.base.check(request, node, When::Now).is_err());
            let busy_nodes = busy.map(|(_, node)| node.name.clone()).collect();
            return (Wait::RoomComing { clique: found.clique.clone(), busy_nodes }, None);
        }
        // Kueue has its own queue, and its own preemption.
        if self.segment.is_placed_by_kueue() {
            return (Wait::KueuesChoice(object_to_kueues_choice(search)), None);
        }
        let (roomiest, priority, mut bar) = (search.roomiest(), self.standing.priority, None);
        let why = cut_off.map_or_else(|| explain(search, roomiest), |clique| NoFit::SearchLimit { clique });
        if matches!(why, NoFit::TooLarge { .. }) {
            return (Wait::NoFit { why, bar }, roomiest);
        }
        let has_lower = self.capacity.snapshot.lowest_priority().is_some_and(|lowest| lowest < priority);
        if has_lower && self.notes.pending_victims.is_none() {
            let barred =
                bar_to_preemption(self.segment, search, self.size.promised, self.standing.needs_claims);
            match barred.map_or_else(|| cheapest_victims(search, priority, self.pending_victims), Err) {
                Ok((victims, found)) => {
                    await_room(&found);
                    choice.victims = victims;
                    return (Wait::Preempting { clique: found.clique.clone() }, None);
                }
                Err(reason) => bar = Some(reason),
            }
        }
        if self.standing.may_backfill {
            choice.backfill = backfill_reservation(search, self.notes.backfill.as_ref());
        }
        (Wait::NoFit { why, bar }, roomiest)
    }
}
