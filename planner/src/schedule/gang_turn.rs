//! One gang's turn. Its segments that have no Pod on a node get room together or not at all.

use std::collections::BTreeSet;

use cliquet_api::intent::MAX_SEGMENTS;
use cliquet_api::resources::MovePhase;

use super::backfill::Saver;
use super::choose::own_open_nodes;
use super::gang_backfill::save_cliques;
use super::gang_cache::{confirm_later, offers, still_holds};
use super::gang_choice::{GangChoice, choose_together};
use super::memory::SavedCliques;
use super::memory::{CachedGangNoFit, Past};
use super::move_start::consider_move;
use super::moves::give_up_if_lost;
use super::node_quota::wish;
use super::patience::Progress;
use super::preemption_bar::Preemptor;
use super::queue::{Entry, Mode, Needs, Queue, Turns};
use super::quota::quota_shortage;
use super::ranks::in_rank_order;
use super::saving::Allowance;
use super::spares::keep_spares;
use super::{Choice, GangWait, PreemptionBar, Verdict, Wait};
use crate::capacity::{GangRules, When};
use crate::gang::{Gang, Segment};
use crate::model::{Domain, DomainUid};
use crate::placement::{GangSearch, Layout, SegmentRequest};
use crate::snapshot::NodeInfo;

/// One of the segments that start together.
struct Starter<'e, 'a> {
    entry: &'e mut Entry<'a>,
    domain: &'a Domain,
    needs: Needs<'a>,
}

/// What is decided for them.
struct Start<'a> {
    verdict: Verdict,
    /// One for each.
    choices: Vec<Choice<'a>>,
    wait: Option<Wait>,
    no_fit: Option<Box<CachedGangNoFit>>,
}

pub(super) fn take_turns<'a>(queue: &mut Queue<'a>, turns: &mut Turns<'a>) -> Verdict {
    let gang = turns.gang;
    let (Entry { decision, timers, .. }, snapshot) = (&turns.entries[0], queue.capacity.snapshot);
    let ends_by = gang.duration(snapshot).map(|longest| timers.now() + longest);
    queue.capacity.gang = GangRules { ends_by, ..GangRules::of(gang, decision.priority) };
    let is_preempted =
        gang.segments.iter().filter_map(|it| it.domain).any(|it| queue.preempted.contains(&it.uid));
    let verdict = find_room(queue, turns, is_preempted);
    let choices = turns.entries.iter().map(|it| &it.decision.choice);
    if choices.clone().any(|it| it.start.is_some()) {
        queue.savings.note(choices.filter_map(|it| Some(it.backfill.as_ref()?.0)));
    }
    note_awaited_channels(queue, turns);
    turns.entries.iter_mut().for_each(|entry| give_up_if_lost(&mut entry.decision));
    if !is_preempted {
        turns.entries.iter_mut().for_each(|entry| consider_move(queue, gang, entry));
        keep_spares(queue, turns);
    }
    verdict
}

fn note_awaited_channels<'a>(queue: &mut Queue<'a>, turns: &Turns<'a>) {
    let anyone = DomainUid::new("");
    for Entry { decision, .. } in &turns.entries {
        let Some(domain) = decision.segment.domain else { continue };
        let is_out = |node, uid| !queue.capacity.has_channel(node, uid, |_| false);
        let awaited = decision.choice.awaited.first().copied().filter(|node| is_out(node, &domain.uid));
        // One that need not record its choice first would else take the last channel from under it.
        // Where such a one has its channel already, both fit.
        let given = decision.choice.assigned.first().map(|it| it.node);
        let has_newcomer = |node: &NodeInfo| {
            let mut entries = node.shared.iter().flat_map(|ledger| &ledger.spec.domains);
            entries.any(|it| {
                !queue.capacity.gang.has(&it.uid) && queue.capacity.unsettled.contains(it.uid.as_str())
            })
        };
        let entering = given
            .filter(|node| !node.is_held_by(&domain.uid) && is_out(node, &anyone) && !has_newcomer(node));
        queue.capacity.awaited_channels.extend(awaited.or(entering).and_then(|node| node.clique.as_ref()));
    }
}

fn find_room<'a>(queue: &mut Queue<'a>, turns: &mut Turns<'a>, is_preempted: bool) -> Verdict {
    let Turns { gang, progress, has_changed, .. } = *turns;
    let has_several = gang.segments.len() > 1;
    let cached =
        turns.entries.iter_mut().filter_map(|it| it.notes.gang_no_fit.take()).last().filter(|_| !has_changed);
    turns.entries.iter_mut().filter(|_| is_preempted).for_each(|it| it.notes.past = Past::New);
    // A replacement that was let go now would outlive the eviction, and keep a part of the gang running.
    if is_preempted && has_several {
        turns
            .entries
            .iter_mut()
            .for_each(|it| hold_back(queue, gang, progress, it, GangWait::BeingPreempted));
        return Verdict::NoPlace;
    }
    let is_joint = gang.starts_whole
        && (has_several || gang.within.is_some())
        && gang.segments.iter().any(|it| is_unplaced(it) && !it.pending.is_empty());
    let (mut starters, mut is_part_missing) = (Vec::new(), false);
    for entry in &mut turns.entries {
        let segment = entry.decision.segment;
        let is_moving = segment.move_in(MovePhase::Evicting).is_some();
        if !is_joint || !is_unplaced(segment) || is_moving {
            queue.take_turn(gang, progress, entry);
            is_part_missing |= is_moving && !progress.has_started;
        } else if gang.segments.len() > MAX_SEGMENTS {
            hold_back(queue, gang, progress, entry, GangWait::OverLimit);
        } else if let Some(domain) = segment.domain {
            let needs = queue.needs(progress, entry);
            starters.extend((!needs.requests.is_empty()).then_some(Starter { entry, domain, needs }));
        } else {
            is_part_missing |= segment.needs_domain;
        }
    }
    if starters.is_empty() {
        return if is_joint { Verdict::NoPlace } else { Verdict::NothingToStart };
    }
    let chosen = match is_part_missing {
        true => Start { verdict: Verdict::NoPlace, ..keep_places(queue, &starters, progress.has_started) },
        false => start(queue, gang, progress, &mut starters, cached),
    };
    let wishes = starters
        .iter()
        .zip(&chosen.choices)
        .map(|(it, choice)| wish(it.entry.decision.segment, it.domain, choice));
    let Start { verdict, choices, wait, no_fit } =
        match queue.closed.grant(queue.capacity.snapshot, &Vec::from_iter(wishes)) {
            Ok(()) => chosen,
            Err(wait) => Start {
                verdict: Verdict::NoPlace,
                wait: Some(Wait::NodeQuota(wait)),
                ..keep_places(queue, &starters, progress.has_started)
            },
        };
    starters[0].entry.notes.gang_no_fit = no_fit;
    for (Starter { entry, domain, needs }, mut choice) in starters.into_iter().zip(choices) {
        wait.iter().for_each(|wait| choice.wait(&Vec::from_iter(&needs.requests), wait.clone()));
        (entry.decision.starts_with_others, entry.notes.no_fit) = (has_several, None);
        queue.carry_out(entry, domain, choice);
        queue.end_turn(progress, entry);
        entry.timers.include_in_next_plan();
    }
    verdict
}

fn is_unplaced(segment: &Segment) -> bool {
    !segment.is_placed && !segment.is_schedulers()
}

fn of_gang(gang: &Gang, segments: usize, why: GangWait) -> Wait {
    Wait::Gang { title: gang.title(), segments, within: gang.within.map(str::to_owned), why }
}

fn hold_back<'a>(queue: &Queue<'a>, gang: &Gang, progress: Progress, entry: &mut Entry<'a>, why: GangWait) {
    let pods = entry.decision.segment.pending.iter().map(|it| it.pod).collect();
    entry.decision.choice.waits.push((pods, of_gang(gang, gang.segments.len(), why)));
    queue.end_turn(progress, entry);
}

impl<'a> Starter<'_, 'a> {
    fn request<'t>(&'t self, queue: &Queue<'a>, gang: &Gang<'a>) -> SegmentRequest<'t, 'a> {
        let (snapshot, Entry { decision, notes, .. }) = (queue.capacity.snapshot, &*self.entry);
        let arriving = decision.segment.move_in(MovePhase::Arriving).map(|it| &it.spec.nodes);
        let stored = arriving.or_else(|| Some(&gang.record()?.place_of(&decision.segment.key)?.nodes));
        let mut home =
            Vec::from_iter(stored.into_iter().flatten().filter_map(|name| snapshot.nodes.get(name)));
        home.extend(
            // The nodes of a hand-written domain are as much its other segments'.
            (decision.segment.held_nodes(snapshot).filter(|_| decision.segment.is_sole()))
                .filter(|node| stored.is_none_or(|it| !it.contains(&node.name))),
        );
        let clique = decision.segment.confinement().or(home.iter().find_map(|node| node.clique.as_ref()));
        home.retain(|node| clique.is_some_and(|clique| node.is_in(clique)));
        home.sort_by_key(|node| !node.is_held_by(&self.domain.uid));
        SegmentRequest {
            domain: &self.domain.uid,
            pods: &self.needs.requests,
            avoided: notes.avoided_nodes(snapshot),
            overdue_channels: &notes.overdue_channels,
            confined_to: decision.segment.confinement(),
            home,
        }
    }
}

/// Each keeps the nodes that it holds, or with `keeps` off gives them up.
fn keep_places<'a>(queue: &Queue<'a>, starters: &[Starter<'_, 'a>], keeps: bool) -> Start<'a> {
    let choice = |it: &Starter<'_, 'a>| {
        let own = keeps.then(|| {
            own_open_nodes(
                &it.entry.notes.trial(&queue.capacity, it.domain, false),
                it.entry.decision.segment,
            )
        });
        Choice { awaited: own.unwrap_or_default(), ..Choice::default() }
    };
    Start {
        verdict: Verdict::Incomplete,
        choices: starters.iter().map(choice).collect(),
        wait: None,
        no_fit: None,
    }
}

fn start<'a>(
    queue: &Queue<'a>,
    gang: &'a Gang<'a>,
    progress: Progress,
    starters: &mut [Starter<'_, 'a>],
    mut cached: Option<Box<CachedGangNoFit>>,
) -> Start<'a> {
    let lead = starters.iter().position(|it| !it.entry.decision.segment.pending.is_empty()).unwrap_or(0);
    let Entry { decision, notes, timers } = &mut *starters[lead].entry;
    cached.iter_mut().for_each(|it| confirm_later(it, queue.changed, timers));
    let (segment, is_restarting) = (decision.segment, progress.is_restarting(notes.past, timers));
    let saver =
        Saver { allowance: queue.allowance(gang, timers), taken: &queue.savings.cliques, now: timers.now() };
    if !starters.iter().all(|it| it.needs.is_complete) {
        return keep_places(queue, starters, true);
    }
    if let Some(shortage) =
        quota_shortage(queue.capacity.snapshot, segment, starters.iter().flat_map(|it| &it.needs.requests))
    {
        let keeps = is_restarting || progress.has_started;
        let verdict = if keeps { Verdict::Incomplete } else { Verdict::NoPlace };
        return Start { verdict, wait: Some(Wait::Quota(shortage)), ..keep_places(queue, starters, keeps) };
    }
    let requests = Vec::from_iter(starters.iter().map(|it| it.request(queue, gang)));
    let anchor = gang.segments.iter().filter(|it| it.is_placed).find_map(|it| it.clique);
    let search = GangSearch::new(&queue.capacity, &queue.network, &requests, gang.within, anchor);
    let turn = JointTurn {
        queue,
        gang,
        starters,
        search: &search,
        lead,
        saver,
        priority: starters[lead].entry.decision.priority,
    };
    let is_current = |it: &CachedGangNoFit| {
        it.allowance == saver.allowance
            && !it.saved.places.iter().any(|(clique, _)| saver.taken.contains(clique))
            && queue.pending_victims.is_empty()
            && still_holds(it, &search, turn.priority, queue.changed, &queue.claimed)
    };
    match cached.filter(|it| is_current(it)) {
        Some(cached) => turn.wait(cached.wait.clone(), &cached.saved.clone(), Some(cached)),
        None => {
            let choosy =
                queue.capacity.leaving_spares(gang.spares).filter(|_| search.empty_at_home().is_none());
            let found = choosy.and_then(|it| {
                GangSearch::new(&it, &queue.network, &requests, gang.within, anchor).find(When::Now)
            });
            found.map_or_else(|| turn.choose(), |layout| turn.assign(layout))
        }
    }
}

struct JointTurn<'s, 't, 'a> {
    queue: &'s Queue<'a>,
    gang: &'a Gang<'a>,
    starters: &'s [Starter<'s, 'a>],
    search: &'s GangSearch<'t, 'a>,
    /// The position of the first with a pending Pod, for which victims are evicted.
    lead: usize,
    priority: i32,
    saver: Saver<'s, 'a>,
}

impl<'a> JointTurn<'_, '_, 'a> {
    fn choose(&self) -> Start<'a> {
        match choose_together(self.search, &self.queue.pending_victims, self.preemption()) {
            GangChoice::Now(layout) => self.assign(layout),
            GangChoice::Soon(layout, busy_nodes) => {
                self.await_room(&layout, GangWait::RoomComing { busy_nodes })
            }
            GangChoice::AfterEvicting(layout, victims) => {
                let pods = victims.iter().map(|it| it.pods.len()).sum();
                let mut start = self.await_room(&layout, GangWait::Preempting { pods });
                // Nobody is evicted until the whole place is stored, so that any leader uses their room.
                let is_stored = |(it, choice): (&Starter, &Choice)| {
                    self.gang.has_reserved(&it.entry.decision.segment.key, choice.nodes())
                };
                if self.queue.mode == Mode::Forecast
                    || self.gang.segments.len() == 1
                    || self.starters.iter().zip(&start.choices).all(is_stored)
                {
                    start.choices[self.lead].victims = victims;
                }
                start
            }
            GangChoice::SegmentTooLarge(why) => {
                self.remember(Wait::NoFit { why, bar: None }, SavedCliques::default())
            }
            GangChoice::Nowhere(mut why) => {
                let mut saved = SavedCliques::default();
                if let GangWait::NoFit { saved_cliques, .. } = &mut why
                    && self.saver.allowance != Allowance::Nothing
                {
                    let current = Vec::from_iter(
                        self.starters.iter().filter_map(|it| it.entry.notes.backfill.as_ref()),
                    );
                    saved = save_cliques(self.search, self.saver, &current);
                    *saved_cliques = BTreeSet::from_iter(saved.places.iter().map(|(clique, _)| clique)).len();
                }
                self.remember(of_gang(self.gang, self.starters.len(), why), saved)
            }
        }
    }

    fn preemption(&self) -> Option<Result<i32, PreemptionBar>> {
        let (capacity, mut starters) = (&self.queue.capacity, self.starters.iter());
        capacity.snapshot.lowest_priority().filter(|lowest| *lowest < self.priority)?;
        starters.all(|it| it.entry.notes.pending_victims.is_none()).then_some(())?;
        Some(
            self.preemptor()
                .bar(capacity.settings, self.queue.mode == Mode::Live)
                .map_or(Ok(self.priority), Err),
        )
    }

    fn preemptor(&self) -> Preemptor<'_, 'a> {
        Preemptor {
            pending: self.gang.pending().collect(),
            requests: self.starters.iter().flat_map(|it| &it.needs.requests).collect(),
            promised: self.starters.iter().map(|it| it.needs.size.promised).sum(),
            avoided: self.search.segments.iter().flat_map(|it| &it.avoided).map(|(_, why)| *why).collect(),
        }
    }

    fn assign(&self, Layout { capacity, seats }: Layout<'a>) -> Start<'a> {
        let (mut ordered, mut seen) = (self.search.empty(), BTreeSet::new());
        ordered.capacity.gang = capacity.gang;
        // Where the order within one segment could bear on another's filters, the order that was found stays.
        let is_entangled =
            self.search.segments.iter().flat_map(|it| it.pods).any(|it| !it.requirements.spread.is_empty())
                || !seats
                    .iter()
                    .flat_map(|all| BTreeSet::from_iter(all.iter().map(|it| it.node.id)))
                    .all(|id| seen.insert(id));
        for (position, (found, request)) in seats.into_iter().zip(self.search.segments).enumerate() {
            let key = &self.starters[position].entry.decision.segment.key;
            let seats = if is_entangled {
                found
            } else {
                ordered.ask(request, None, |one| in_rank_order(one, key, found))
            };
            ordered.take(position, request, seats);
        }
        let choices = ordered.seats.into_iter().map(|assigned| Choice { assigned, ..Choice::default() });
        Start { verdict: Verdict::PlaceFree, choices: choices.collect(), wait: None, no_fit: None }
    }

    fn await_room(&self, layout: &Layout<'a>, why: GangWait) -> Start<'a> {
        let choices = layout
            .seats
            .iter()
            .map(|seats| Choice { awaited: seats.iter().map(|it| it.node).collect(), ..Choice::default() });
        Start {
            verdict: Verdict::PlaceComing,
            choices: choices.collect(),
            wait: Some(of_gang(self.gang, self.starters.len(), why)),
            no_fit: None,
        }
    }

    fn remember(&self, wait: Wait, saved: SavedCliques) -> Start<'a> {
        let offers = offers(self.search, self.priority, self.queue.capacity.snapshot.nodes.cliques.keys());
        let cached = offers.map(|offers| CachedGangNoFit {
            wait: wait.clone(),
            allowance: self.saver.allowance,
            saved: saved.clone(),
            offers,
            confirm_at: None,
        });
        self.wait(wait, &saved, cached.map(Box::new))
    }

    /// A gang that has started keeps what it has, and any other holds nothing.
    fn wait(&self, wait: Wait, saved: &SavedCliques, no_fit: Option<Box<CachedGangNoFit>>) -> Start<'a> {
        let (nodes, mut choices) = (
            &self.queue.capacity.snapshot.nodes,
            keep_places(self.queue, self.starters, self.gang.has_started()).choices,
        );
        choices.iter_mut().for_each(|it| it.start = saved.start);
        for (choice, (clique, names)) in choices.iter_mut().zip(&saved.places) {
            let free = names.iter().filter_map(|name| nodes.get(name)).collect();
            choice.backfill = nodes.cliques.get_key_value(clique).map(|(clique, _)| (clique, free));
        }
        if let Some(repacker) = self.queue.repacker(&choices[0], self.saver.now) {
            repacker.improve(&mut choices, self.search, &self.preemptor());
        }
        Start { verdict: Verdict::NoPlace, choices, wait: Some(wait), no_fit }
    }
}
