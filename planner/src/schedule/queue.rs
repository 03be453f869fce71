//! What the gangs so far have left for the next, and the turn of a segment that needs no other.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use cliquet_api::resources::MovePhase;
use jiff::Timestamp;

use super::backfill::Saver;
use super::budgets::budgets_of;
use super::cache::{choose_cheaply, worth_a_look};
use super::choose::{Standing, Turn};
use super::evictions::{begin_eviction, continue_eviction};
use super::failed_nodes::leave_failed_nodes;
use super::holdings::{emptying_nodes, has_room_at_stake, hold_choice, note_unsettled, sort_guards};
use super::memory::{CachedNoFit, Notes, Past, Room, Timer};
use super::moves::continue_move;
use super::node_quota::ClosedNodes;
use super::overdue::{forget_what_came_free, give_up_if_overdue};
use super::patience::Progress;
use super::recovery::keep_placed;
use super::repack::{RepackHistory, Repacker};
use super::requests::{requests, vacated_nodes};
use super::saving::{Allowance, Savings, Waited, lending_deadline};
use super::victims::Victim;
use super::wholeness::note_wholeness;
use super::{Choice, Decision, Estimate, Guard, PlacedDecision, PlannedMove, Wait};
use crate::capacity::{Capacity, Reservation};
use crate::gang::{Gang, NodeAccess, Segment, Size};
use crate::health::Health;
use crate::model::{CliqueId, Domain, DomainUid};
use crate::placement::{GangSearch, Network, PodRequest, SegmentRequest};
use crate::snapshot::{ChangedCliques, Snapshot};
use crate::timers::Timers;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Live,
    /// No further Pods are waited for, and no claims.
    Forecast,
}

pub(super) struct Queue<'a> {
    pub capacity: Capacity<'a>,
    pub health: &'a Health,
    /// How many faults have started.
    pub moves_this_hour: usize,
    pub repacks: RepackHistory,
    /// The moves that make room for a gang of this plan.
    pub repacking: Vec<PlannedMove<'a>>,
    /// By namespace and name, the budgets that a move is spending. Two that spent one at once could both stop halfway.
    pub busy_budgets: BTreeSet<(&'a str, &'a str)>,
    /// Those of this plan and of evictions under way. Their room is as good as made.
    pub pending_victims: Vec<Victim<'a>>,
    /// The domains of those, also in the plan that finds their last Pod evicted.
    pub preempted: HashSet<DomainUid>,
    pub closed: ClosedNodes<'a>,
    pub savings: Savings<'a>,
    pub changed: &'a ChangedCliques,
    /// The cliques in which the gangs of this plan or the last may have another claim on room than before.
    pub claimed: BTreeSet<CliqueId>,
    /// Most plans have no use for it.
    pub network: OnceCell<Network<'a>>,
    pub mode: Mode,
}

/// One gang on its way through the stage.
pub(super) struct Turns<'a> {
    pub gang: &'a Gang<'a>,
    pub progress: Progress,
    pub entries: Vec<Entry<'a>>,
    /// Whether anything of its own has, since the last plan.
    pub has_changed: bool,
}

/// One of its segments.
pub(super) struct Entry<'a> {
    pub decision: Decision<'a>,
    pub notes: Notes,
    pub timers: Timers<Timer>,
}

/// What a segment needs room for.
pub(super) struct Needs<'a> {
    pub size: Size,
    pub requests: Vec<PodRequest<'a>>,
    /// Whether all that makes it up has had time to show itself.
    pub is_complete: bool,
}

impl Turns<'_> {
    /// The priority at which it wants room even if no Pod of it waits.
    pub fn standing_priority(&self, snapshot: &Snapshot) -> Option<i32> {
        let is_draining = || {
            !snapshot.nodes.drains.is_empty()
                && self.gang.segments.iter().flat_map(Segment::own_nodes).any(|it| it.is_draining)
        };
        self.restart_priority().or_else(|| {
            (self.progress.has_started && (self.gang.spares > 0 || is_draining()))
                .then(|| self.gang.running_priority())?
        })
    }

    /// If it has no Pod on a node but has a right to its place, the priority at which it ran there.
    fn restart_priority(&self) -> Option<i32> {
        let priorities = self.entries.iter().filter_map(|entry| match entry.notes.past {
            past @ Past::Ran { priority } => self.progress.may_keep_place(past).then_some(priority),
            _ => None,
        });
        priorities.min().filter(|_| !self.progress.has_started)
    }
}

impl<'a> Queue<'a> {
    pub fn new(
        capacity: Capacity<'a>,
        health: &'a Health,
        changed: &'a ChangedCliques,
        claimed: BTreeSet<CliqueId>,
        mode: Mode,
    ) -> Self {
        let (pending_victims, preempted, closed, savings, network) = Default::default();
        Self {
            capacity,
            health,
            moves_this_hour: 0,
            repacks: RepackHistory::default(),
            repacking: Vec::new(),
            busy_budgets: BTreeSet::new(),
            pending_victims,
            preempted,
            closed,
            savings,
            changed,
            claimed,
            network,
            mode,
        }
    }

    /// Counts what a segment has: its placed Pods, and the evictions that were decided for it.
    pub fn keep(&mut self, progress: Progress, Entry { decision, notes, timers, .. }: &mut Entry<'a>) {
        let (snapshot, segment) = (self.capacity.snapshot, decision.segment);
        let mut is_steady = false;
        if let Some(domain) = segment.domain {
            keep_placed(&mut self.capacity, &mut self.closed, domain, decision, notes, timers);
            let has_news = note_unsettled(
                &mut self.capacity,
                domain,
                segment,
                progress.has_started,
                notes.keeps_shared_room,
            );
            let is_running = |it: &PlacedDecision| {
                it.placed.pod.bound_to.is_some() && matches!(it.access, NodeAccess::Held(_))
            };
            is_steady = !has_news
                && segment.is_placed
                && decision.placed.iter().all(is_running)
                && segment.stored_move.is_none();
            forget_what_came_free(snapshot, notes);
            let running = segment.placed.iter().filter(|it| it.is_ours_and_live()).map(|it| it.pod.priority);
            notes.past = match (running.min(), notes.past) {
                (Some(priority), _) => Past::Ran { priority },
                (None, Past::Finished) if segment.counted.is_empty() => Past::Finished,
                (None, ran @ Past::Ran { .. }) if segment.held_nodes(snapshot).next().is_some() => ran,
                _ => Past::New,
            };
            note_wholeness(&self.capacity, progress, decision, notes, timers);
            leave_failed_nodes(&self.capacity, self.health, decision, notes, timers);
        }
        continue_move(&mut self.capacity, decision, timers);
        self.busy_budgets.extend(
            segment.move_in(MovePhase::Evicting).into_iter().flat_map(|_| budgets_of(snapshot, segment)),
        );
        self.claimed.extend(segment.stored_move.map(|it| it.to.clone()));
        let listed = snapshot.ledgers_of(&segment.key.domain()).map(|ledger| &ledger.clique);
        let kept = decision.kept.iter().filter_map(|id| snapshot.nodes[*id].clique.as_ref());
        self.claimed.extend((!is_steady).then(|| listed.chain(kept).cloned()).into_iter().flatten());
        self.preempted.extend(notes.pending_victims.iter().flat_map(|it| it.domains.clone()));
        let victims = continue_eviction(snapshot, segment, notes, timers);
        decision.evictions.extend(victims.iter().flat_map(|victim| &victim.pods));
        self.pending_victims.extend(victims);
    }

    pub fn take_turn(&mut self, gang: &Gang, progress: Progress, entry: &mut Entry<'a>) {
        let (snapshot, segment) = (self.capacity.snapshot, entry.decision.segment);
        let cached = entry.notes.no_fit.take();
        entry.notes.keeps_shared_room = false;
        let Some(domain) = segment.domain else { return };
        let keeps_place = !segment.is_placed
            && progress.may_keep_place(entry.notes.past)
            && segment.held_nodes(snapshot).next().is_some();
        if !segment.pending.is_empty() || keeps_place || has_room_at_stake(snapshot, domain, &entry.decision)
        {
            let mut hold_back = |wait| {
                entry.decision.choice.waits.push((segment.pending.iter().map(|it| it.pod).collect(), wait))
            };
            if !segment.is_placed && segment.is_schedulers() {
                hold_back(Wait::MixedPlacement);
            } else if segment.move_in(MovePhase::Evicting).is_some() {
                hold_back(Wait::Moving);
            } else {
                let choice = self.choose(gang, progress, entry, domain, cached.as_deref());
                let choice = self.closed.limit(snapshot, segment, domain, choice);
                self.carry_out(entry, domain, choice);
            }
        }
        self.end_turn(progress, entry);
    }

    pub fn end_turn(&self, progress: Progress, Entry { decision, notes, timers }: &mut Entry<'a>) {
        sort_guards(self.capacity.snapshot, decision, notes);
        let Choice { assigned, awaited, cleared, .. } = &decision.choice;
        notes.room = match (assigned.is_empty() && cleared.is_empty(), awaited.is_empty()) {
            _ if decision.segment.is_placed => Room::None,
            (true, true) => Room::None,
            (true, false) if notes.room != Room::Own && notes.pending_victims.is_none() => Room::Coming,
            _ => Room::Own,
        };
        // Until its Pods are back, only its turn keeps later gangs off a restarting one's nodes.
        let is_restarting = !progress.has_started && decision.choice.nodes().next().is_some();
        if !decision.segment.pending.is_empty() || notes.keeps_shared_room || is_restarting {
            timers.include_in_next_plan();
        }
    }

    pub fn needs(&self, progress: Progress, Entry { decision, notes, timers }: &mut Entry<'a>) -> Needs<'a> {
        let (snapshot, segment) = (self.capacity.snapshot, decision.segment);
        let size = Size::of(snapshot, segment);
        let is_complete = segment.is_placed
            || segment.pending.is_empty()
            || self.mode == Mode::Forecast
            || progress.is_complete(segment, &size, timers);
        let awaits_pods = progress.awaits_pods(segment, notes.past, self.capacity.settings, timers);
        let requests = requests(snapshot, segment, &size, awaits_pods);
        // The end of a Pod wakes every pending Pod in the cluster, so its node must be guarded before that.
        if !requests.is_empty() {
            decision.guarded.extend(emptying_nodes(decision).into_iter().map(|id| (id, Guard::Newcomer)));
            let ending = segment.placed.iter().filter(|it| !it.pod.is_live());
            decision.expected.extend(ending.filter_map(|it| it.node).map(|node| node.id));
        }
        decision.is_size_known = size.is_known;
        if self.capacity.settings.provisioning_class.is_some() {
            decision.needs = requests.iter().map(|it| (it.requirements.clone(), it.count)).collect();
        }
        Needs { size, requests, is_complete }
    }

    /// What may be saved for a gang, by how long it has been overtaken.
    pub fn allowance(&self, gang: &Gang, timers: &mut Timers<Timer>) -> Allowance {
        let settings = self.capacity.settings;
        let waited = match gang.pending_since() {
            Some(since) if !timers.has_passed(since + settings.backfill_patience) => Waited::Briefly,
            Some(since) if !timers.has_passed(since + settings.starvation_patience) => Waited::Long,
            Some(_) => Waited::TooLong,
            None => Waited::Briefly,
        };
        self.savings.allowance(&self.capacity, waited, self.mode == Mode::Forecast)
    }

    /// Only the first gang for which nodes are saved has work moved out of its way.
    pub fn repacker(&self, choice: &Choice, now: Timestamp) -> Option<Repacker<'_, 'a>> {
        let Capacity { settings, gang, .. } = &self.capacity;
        let is_first = choice.backfill.is_some() && self.savings.cliques.is_empty() && !gang.has_started;
        (settings.repacks_per_hour > 0 && is_first).then(|| Repacker {
            capacity: &self.capacity,
            health: self.health,
            preempted: &self.pending_victims,
            history: &self.repacks,
            starts_soon: choice
                .start
                .and_then(Estimate::time)
                .is_some_and(|it| it <= now + settings.backfill_patience),
            needs_claims: self.mode == Mode::Live,
        })
    }

    fn choose(
        &self,
        gang: &Gang,
        progress: Progress,
        entry: &mut Entry<'a>,
        domain: &'a Domain,
        cached: Option<&CachedNoFit>,
    ) -> Choice<'a> {
        let Needs { size, requests, is_complete } = self.needs(progress, entry);
        let Entry { decision, notes, timers } = entry;
        let segment = decision.segment;
        let is_new = !segment.is_placed && !segment.pending.is_empty();
        let standing = Standing {
            priority: decision.priority,
            is_complete,
            is_restarting: is_new && progress.is_restarting(notes.past, timers),
            needs_claims: self.mode == Mode::Live,
            spares: gang.spares,
            vacated: vacated_nodes(segment, &size, notes, timers),
        };
        let allowance = if is_new { self.allowance(gang, timers) } else { Allowance::Nothing };
        let turn = Turn {
            saver: Saver { allowance, taken: &self.savings.cliques, now: timers.now() },
            capacity: &self.capacity,
            pending_victims: &self.pending_victims,
            segment,
            domain,
            size: &size,
            requests: &requests,
            notes,
            standing,
        };
        let among = cached.and_then(|cached| worth_a_look(&turn, cached, self.changed, &self.claimed));
        let (mut choice, no_fit) = choose_cheaply(&turn, cached, among.as_deref());
        if let Some(repacker) = self.repacker(&choice, timers.now()) {
            let request = [SegmentRequest {
                domain: &domain.uid,
                pods: &requests,
                avoided: notes.avoided_nodes(self.capacity.snapshot),
                overdue_channels: &notes.overdue_channels,
                confined_to: segment.confinement(),
                home: Vec::new(),
            }];
            let search = GangSearch::new(&self.capacity, &self.network, &request, None, None);
            repacker.improve(std::slice::from_mut(&mut choice), &search, &turn.preemptor());
        }
        notes.no_fit = no_fit.map(Box::new);
        choice
    }

    /// Makes a choice count against the gangs that follow.
    pub fn carry_out(&mut self, entry: &mut Entry<'a>, domain: &'a Domain, choice: Choice<'a>) {
        let Entry { decision, notes, timers } = entry;
        decision.choice = choice;
        let Choice { backfill, start, .. } = &decision.choice;
        let saved = backfill.as_ref().map(|(clique, _)| CliqueId::clone(clique));
        let earlier = notes.lent_until.filter(|_| saved == notes.backfill);
        notes.lent_until = saved.as_ref().and_then(|_| lending_deadline(earlier, *start));
        let lent_until = notes.lent_until.filter(|_| start.and_then(Estimate::time).is_some());
        self.claimed.extend(saved.clone());
        notes.backfill = saved;
        notes.keeps_shared_room = hold_choice(&mut self.capacity, domain, decision, lent_until);
        let Choice { assigned, awaited, moves, .. } = &decision.choice;
        for PlannedMove { domain, to, nodes, .. } in moves {
            nodes.iter().for_each(|node| self.capacity.promise(node, Reservation::Awaited(&domain.uid)));
            self.claimed.insert(CliqueId::clone(to));
        }
        self.repacking.extend(moves.iter().cloned());
        let nodes = assigned.iter().map(|it| &it.node).chain(awaited);
        self.claimed.extend(nodes.filter_map(|node| node.clique.clone()));
        awaited.iter().for_each(|node| give_up_if_overdue(&self.capacity, domain, node, notes, timers));
        self.preempt(entry);
    }

    /// Begins to evict the victims of its choice.
    pub fn preempt(&mut self, Entry { decision, notes, timers }: &mut Entry<'a>) {
        let victims = &decision.choice.victims;
        if !victims.is_empty() {
            notes.pending_victims = Some(begin_eviction(victims, timers.now()));
            self.preempted.extend(victims.iter().flat_map(|it| &it.domains).map(|domain| domain.uid.clone()));
            decision.evictions.extend(victims.iter().flat_map(|victim| &victim.pods));
            self.pending_victims.extend(victims.iter().cloned());
        }
    }

    /// The nodes of an earlier domain of the same name are being asked to let go, which shows from now on.
    pub fn forget_earlier_domains(&mut self, Decision { segment, .. }: &Decision) {
        let entries = self.capacity.snapshot.ledgers_of(&segment.key).flat_map(|ledger| &ledger.spec.domains);
        let named =
            entries.filter(|it| (&it.namespace, &it.name) == (&segment.key.namespace, &segment.key.name));
        for entry in named.filter(|entry| segment.domain.is_none_or(|domain| domain.uid != entry.uid)) {
            Rc::make_mut(&mut self.capacity.unsettled).remove(entry.uid.as_str());
        }
    }
}
