//! One segment's choice, which changes nothing: room now, room soon, preemption, or waiting.

use std::collections::BTreeSet;

use cliquet_api::resources::MovePhase;

use super::backfill::{Saver, clique_to_save, nodes_to_save};
use super::kueue::object_to_kueues_choice;
use super::memory::Notes;
use super::preemption::cheapest_victims;
use super::preemption_bar::Preemptor;
use super::quota::quota_shortage;
use super::ranks::in_rank_order;
use super::refill::refill;
use super::rollout::stuck_rollout;
use super::saving::Allowance;
use super::victims::{Victim, gone};
use super::{Choice, Wait};
use crate::capacity::{Capacity, When};
use crate::gang::{Segment, Size};
use crate::model::{CliqueId, Domain};
use crate::placement::{Assigned, Assignment, NoFit, Packing, PodRequest, Search, Strategy, Trial, explain};
use crate::snapshot::NodeInfo;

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
    pub saver: Saver<'t, 'a>,
}

pub(super) struct Standing {
    pub priority: i32,
    /// Whether all that makes it up has had time to show itself.
    pub is_complete: bool,
    /// Whether it keeps its nodes while a quota has no room for the rest of it.
    pub is_restarting: bool,
    /// Whether it preempts only once its claims exist.
    pub needs_claims: bool,
    pub spares: usize,
    /// The nodes that only a certain Pod's replacement may have.
    pub vacated: BTreeSet<String>,
}

impl<'a> Turn<'_, 'a> {
    /// The choice among these cliques or all, and if it found no room the clique that came nearest.
    pub fn choose(&self, among: Option<&[&'a CliqueId]>) -> (Choice<'a>, Option<&'a CliqueId>) {
        let (segment, trial, mut choice) = (self.segment, self.trial(), Choice::default());
        let arriving = segment.move_in(MovePhase::Arriving).map(|it| &it.to);
        let mut search = Search {
            base: Packing::new(&trial),
            requests: self.requests.iter().collect(),
            confined_to: segment.confinement(),
            among,
            preferred: arriving.or(segment.clique.filter(|clique| self.is_entering(clique))),
            strategy: if self.size.is_known { Strategy::Tightest } else { Strategy::Emptiest },
        };
        if (segment.is_placed && !segment.starts_run) || segment.pending.is_empty() {
            refill(&mut search, segment, self.size.expected, self.notes, &self.standing.vacated, &mut choice);
        } else if !self.standing.is_complete {
            // Until it is known what comes, the segment keeps what it has.
            return (Choice { awaited: own_open_nodes(&trial, segment), ..choice }, None);
        } else if let Some(shortage) = quota_shortage(self.capacity.snapshot, segment, self.requests.iter()) {
            choice
                .awaited
                .extend(own_open_nodes(&trial, segment).into_iter().filter(|_| self.standing.is_restarting));
            choice.wait(&search.requests, Wait::Quota(shortage));
            return (choice, None);
        } else if let Some(found) = self.leaving_spares(&search).or_else(|| seats(&search)) {
            choice.assigned = in_rank_order(&search, &segment.key, found);
            return (choice, None);
        }
        if search.requests.is_empty() {
            return (choice, None);
        }
        let (wait, roomiest) = self.make_room(&search, &mut choice);
        choice.wait(&search.requests, wait);
        (choice, roomiest)
    }

    /// A placement that is under way stays where it is.
    fn leaving_spares(&self, search: &Search<'_, 'a>) -> Option<Vec<Assigned<'a>>> {
        let capacity =
            self.capacity.leaving_spares(self.standing.spares).filter(|_| search.preferred.is_none())?;
        let trial = self.notes.trial(&capacity, self.domain, self.segment.is_placed);
        seats(&Search { base: Packing::new(&trial), requests: search.requests.clone(), ..*search })
    }

    pub fn preemptor(&self) -> Preemptor<'_, 'a> {
        Preemptor {
            pending: self.segment.pending.iter().collect(),
            requests: self.requests.iter().collect(),
            promised: self.size.promised,
            avoided: self.trial().avoided.iter().map(|(_, why)| *why).collect(),
        }
    }

    fn trial(&self) -> Trial<'_, 'a> {
        self.notes.trial(self.capacity, self.domain, self.segment.is_placed)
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
        if why.is_for_good() {
            return (Wait::NoFit { why, bar }, roomiest);
        }
        let has_lower = self.capacity.snapshot.lowest_priority().is_some_and(|lowest| lowest < priority);
        if has_lower && self.notes.pending_victims.is_none() {
            let barred = self.preemptor().bar(self.capacity.settings, self.standing.needs_claims);
            match barred.map_or_else(|| cheapest_victims(search, priority, self.pending_victims), Err) {
                Ok((victims, found)) => {
                    await_room(&found);
                    choice.victims = victims;
                    return (Wait::Preempting { clique: found.clique.clone() }, None);
                }
                Err(reason) => bar = Some(reason),
            }
        }
        let rollout = stuck_rollout(search, self.segment, self.size);
        if self.saver.allowance != Allowance::Nothing {
            let best = clique_to_save(search, self.saver, self.notes.backfill.as_ref());
            choice.start = best.map(|(_, start)| start).or(self.saver.lack_of_estimate());
            let saved = best.filter(|_| self.saver.allowance != Allowance::EstimateOnly);
            choice.backfill = saved.map(|(clique, start)| (clique, nodes_to_save(search, clique, start)));
        }
        choice.owed = self.owed_nodes(search);
        (rollout.map_or(Wait::NoFit { why, bar }, Wait::Rollout), roomiest)
    }

    /// The scheduler would give a node to a plain Pod the moment that it is uncordoned or emptied, before any plan.
    fn owed_nodes(&self, search: &Search<'_, 'a>) -> Vec<&'a NodeInfo> {
        let is_surge = self.segment.counted.len() > self.size.expected;
        let clique = self.segment.clique.filter(|_| self.segment.is_placed && !is_surge);
        let nodes = clique.into_iter().flat_map(|clique| self.capacity.snapshot.nodes.in_clique(clique));
        let would_do = |node: &&'a NodeInfo| {
            node.holders.iter().all(|it| it.uid == self.domain.uid)
                && self.segment.placed_on(&node.name).next().is_none()
                && search
                    .requests
                    .iter()
                    .any(|request| search.base.check(request, node, When::Ideally).is_ok())
        };
        let owed = Vec::from_iter(nodes.filter(would_do));
        if search.base.with_all(&search.requests, &owed, When::Ideally).is_some() { owed } else { Vec::new() }
    }
}

fn seats<'a>(search: &Search<'_, 'a>) -> Option<Vec<Assigned<'a>>> {
    Some(search.best(When::Now)?.pods.iter().map(Assigned::of).collect())
}

/// The nodes that a segment holds and could still use.
pub(super) fn own_open_nodes<'a>(trial: &Trial<'_, 'a>, segment: &Segment<'a>) -> Vec<&'a NodeInfo> {
    segment
        .held_nodes(trial.capacity.snapshot)
        .filter(|node| trial.check_open(node, When::Now).is_ok())
        .collect()
}
