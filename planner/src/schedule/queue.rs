//! The two passes over the gangs: what they have, and then in queue order what they get.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::cache::{choose_cheaply, worth_a_look};
use super::choose::{Standing, Turn};
use super::evictions::{begin_eviction, continue_eviction};
use super::holdings::{
    emptying_nodes, has_room_at_stake, hold_choice, is_sharing, note_unsettled, sort_guards,
};
use super::memory::{CachedNoFit, Memory, Notes, Timer};
use super::overdue::{forget_what_came_free, give_up_if_overdue};
use super::recovery::keep_placed;
use super::requests::{is_complete, requests, vacated_nodes};
use super::victims::Victim;
use super::{Choice, Decision, Guard, Wait};
use crate::capacity::{Capacity, Reservation};
use crate::gang::{Chooser, Gang, size_of};
use crate::model::{CliqueId, Domain};
use crate::snapshot::{ChangedCliques, Changes, NodeId};
use crate::timers::Timers;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Live,
    /// No further Pods are waited for, and no claims.
    Forecast,
}

pub(crate) struct Schedule<'a> {
    /// In queue order.
    pub decisions: Vec<Decision<'a>>,
    pub promises: HashMap<NodeId, Reservation<'a>>,
}

/// What the gangs so far have left for the next.
struct Queue<'a> {
    capacity: Capacity<'a>,
    /// Those of this plan and of evictions under way. Their room is as good as made.
    pending_victims: Vec<Victim<'a>>,
    /// One gang at a time may have a clique saved up.
    is_backfill_taken: bool,
    changed: &'a ChangedCliques,
    /// The cliques in which the gangs of this plan or the last may have another claim on room than before.
    claimed: BTreeSet<CliqueId>,
    mode: Mode,
}

/// One segment on its way through the stage.
struct Entry<'a> {
    gang: &'a Gang<'a>,
    decision: Decision<'a>,
    notes: Notes,
    timers: Timers<Timer>,
}

pub(crate) fn schedule<'a>(
    gangs: &'a [Gang<'a>],
    mut capacity: Capacity<'a>,
    changes: &'a Changes,
    memory: Memory,
    mode: Mode,
    now: Timestamp,
) -> (Schedule<'a>, Memory) {
    let Memory { mut domains, unsettled, promised, had_victims } = memory;
    let (snapshot, changed) =
        (capacity.snapshot, if had_victims { &ChangedCliques::All } else { &changes.room });
    capacity.unsettled = unsettled;
    let mut queue = Queue {
        capacity,
        pending_victims: Vec::new(),
        is_backfill_taken: false,
        changed,
        claimed: promised,
        mode,
    };

    let mut entries = Vec::new();
    for (gang, segment) in gangs.iter().flat_map(|gang| gang.segments.iter().map(move |it| (gang, it))) {
        let (mut notes, mut timers) = domains.take(&segment.key, now);
        notes.no_fit.take_if(|_| timers.has_fired() || changes.domains.contains(&segment.key));
        notes.avoided.retain(|_, (_, until)| !timers.has_passed(*until));
        let mut entry = Entry { gang, decision: Decision::new(segment, gang.priority()), notes, timers };
        queue.keep(&mut entry);
        entries.push(entry);
    }
    entries.sort_by_cached_key(|Entry { gang, decision, .. }| {
        // A running gang's room on a shared node shows only once it has had its turn.
        let only_keeps = decision.segment.is_placed && decision.segment.pending.is_empty();
        (!(only_keeps && is_sharing(snapshot, decision)), gang.queue_position())
    });

    let mut decisions = Vec::new();
    for mut entry in entries {
        queue.take_turn(&mut entry);
        let Entry { decision, notes, timers, .. } = entry;
        if decision.segment.exists() || notes.pending_victims.is_some() {
            domains.put(&decision.segment.key, notes, timers);
        }
        decisions.push(decision);
    }
    decisions.iter().for_each(|decision| queue.forget_earlier_domains(decision));

    let (promised, unsettled) =
        (queue.capacity.promised_cliques(), std::mem::take(&mut queue.capacity.unsettled));
    let memory = Memory { domains, unsettled, promised, had_victims: !queue.pending_victims.is_empty() };
    (Schedule { decisions, promises: queue.capacity.into_promises() }, memory)
}

impl<'a> Queue<'a> {
    /// Counts what a segment has: its placed Pods, and the evictions that were decided for it.
    fn keep(&mut self, Entry { decision, notes, timers, .. }: &mut Entry<'a>) {
        let (snapshot, segment) = (self.capacity.snapshot, decision.segment);
        if let Some(domain) = segment.domain {
            keep_placed(&mut self.capacity, domain, decision, notes, timers);
            note_unsettled(&mut self.capacity, domain, segment, notes.keeps_shared_room);
        }
        let listed = snapshot.ledgers_of(&segment.key).map(|ledger| &ledger.clique);
        let kept = decision.kept.iter().filter_map(|id| snapshot.nodes[*id].clique.as_ref());
        self.claimed.extend(listed.chain(kept).cloned());
        let victims = continue_eviction(snapshot, segment, notes, timers);
        decision.evictions.extend(victims.iter().flat_map(|victim| &victim.pods));
        self.pending_victims.extend(victims);
    }

    fn take_turn(&mut self, entry: &mut Entry<'a>) {
        let (snapshot, segment) = (self.capacity.snapshot, entry.decision.segment);
        let cached = entry.notes.no_fit.take();
        entry.notes.keeps_shared_room = false;
        let Some(domain) = segment.domain else { return };
        forget_what_came_free(snapshot, &mut entry.notes);
        if !segment.pending.is_empty() || has_room_at_stake(snapshot, domain, &entry.decision) {
            if !segment.is_placed && segment.has_pods_placed_by(Chooser::Scheduler) {
                let pods = segment.pending.iter().map(|it| it.pod).collect();
                entry.decision.choice.waits.push((pods, Wait::MixedPlacement));
            } else {
                let choice = self.choose(entry, domain, cached.as_deref());
                self.carry_out(entry, domain, choice);
            }
        }
        sort_guards(snapshot, &mut entry.decision, &entry.notes);
        if !segment.pending.is_empty() || entry.notes.keeps_shared_room {
            entry.timers.include_in_next_plan();
        }
    }

    fn choose(&self, entry: &mut Entry<'a>, domain: &'a Domain, cached: Option<&CachedNoFit>) -> Choice<'a> {
        let Entry { gang, decision, notes, timers } = entry;
        let (snapshot, settings, segment) =
            (self.capacity.snapshot, self.capacity.settings, decision.segment);
        let size = size_of(snapshot, &segment.counted);
        let is_complete =
            segment.is_placed || self.mode == Mode::Forecast || is_complete(segment, &size, timers);
        let requests = requests(snapshot, settings, segment, &size, timers);
        // The end of a Pod wakes every pending Pod in the cluster, so its node must be guarded before that.
        if !requests.is_empty() {
            decision.guarded.extend(emptying_nodes(decision).into_iter().map(|id| (id, Guard::Newcomer)));
            let ending = segment.placed.iter().filter(|it| !it.pod.is_live());
            decision.expected.extend(ending.filter_map(|it| it.node).map(|node| node.id));
        }
        decision.is_size_known = size.is_known;
        let since = gang.pending_since().filter(|_| !segment.is_placed);
        let is_starving = since.is_some_and(|since| timers.has_passed(since + settings.backfill_patience));
        let standing = Standing {
            priority: decision.priority,
            is_complete,
            may_backfill: is_starving && !self.is_backfill_taken,
            needs_claims: self.mode == Mode::Live,
            vacated: vacated_nodes(segment, &size, notes, timers),
        };
        let turn = Turn {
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
        let (choice, no_fit) = choose_cheaply(&turn, cached, among.as_deref());
        notes.no_fit = no_fit.map(Box::new);
        choice
    }

    /// Makes a choice count against the gangs that follow.
    fn carry_out(
        &mut self,
        Entry { decision, notes, timers, .. }: &mut Entry<'a>,
        domain: &'a Domain,
        choice: Choice<'a>,
    ) {
        decision.choice = choice;
        notes.keeps_shared_room = hold_choice(&mut self.capacity, domain, decision);
        let Choice { assigned, awaited, backfill, victims, .. } = &decision.choice;
        let saved = backfill.iter().flat_map(|(_, nodes)| nodes);
        let nodes = assigned.iter().map(|it| &it.node).chain(awaited).chain(saved);
        self.claimed.extend(nodes.filter_map(|node| node.clique.clone()));
        self.is_backfill_taken |= backfill.is_some();
        notes.backfill = backfill.as_ref().map(|(clique, _)| CliqueId::clone(clique));
        awaited.iter().for_each(|node| give_up_if_overdue(&self.capacity, domain, node, notes, timers));
        if !victims.is_empty() {
            notes.pending_victims = Some(begin_eviction(victims, timers.now()));
            decision.evictions.extend(victims.iter().flat_map(|victim| &victim.pods));
            self.pending_victims.extend(victims.iter().cloned());
        }
    }

    /// The nodes of an earlier domain of the same name are being asked to let go, which shows from now on.
    fn forget_earlier_domains(&mut self, Decision { segment, .. }: &Decision) {
        let entries = self.capacity.snapshot.ledgers_of(&segment.key).flat_map(|ledger| &ledger.spec.domains);
        let named =
            entries.filter(|it| (&it.namespace, &it.name) == (&segment.key.namespace, &segment.key.name));
        for entry in named.filter(|entry| segment.domain.is_none_or(|domain| domain.uid != entry.uid)) {
            self.capacity.unsettled.remove(entry.uid.as_str());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::capacity::Drafts;
    use crate::fixtures::Cluster;
    use crate::model::Kind;
    use crate::settings::Settings;

    /// For each group in queue order, its name and what was decided, at a time since its Pods came.
    fn decided(cluster: &Cluster, groups: &[&str], seconds: i64) -> Vec<String> {
        let (settings, drafts, changes) = (Settings::default(), Drafts::default(), Changes::default());
        let gangs = Vec::from_iter(groups.iter().map(|name| Gang { segments: vec![cluster.segment(name)] }));
        let (capacity, now) = (
            Capacity::new(&cluster.snapshot, &settings, &drafts, &[]),
            Timestamp::from_second(seconds).unwrap(),
        );
        let (schedule, _) = schedule(&gangs, capacity, &changes, Memory::default(), Mode::Forecast, now);
        let describe = |Decision { segment, choice, evictions, .. }: &Decision| {
            let names = |verb: &str, names: Vec<&str>| {
                (!names.is_empty()).then(|| format!("{verb} {}", names.join(" ")))
            };
            let parts = [
                names("takes", choice.assigned.iter().map(|it| &*it.node.name).collect()),
                names("evicts", evictions.iter().map(|pod| &*pod.meta.key.name).collect()),
                names("awaits", choice.awaited.iter().map(|node| &*node.name).collect()),
                names("saves", choice.backfill.iter().flat_map(|it| &it.1).map(|node| &*node.name).collect()),
            ];
            format!("{}: {}", segment.key.name, Vec::from_iter(parts.into_iter().flatten()).join(", "))
        };
        schedule.decisions.iter().map(describe).collect()
    }

    #[test]
    fn the_higher_priority_goes_first_and_no_node_is_given_twice() {
        let mut cluster = Cluster::new(&[3]);
        cluster.group("low", 2, 4, json!({})).group("high", 2, 4, json!({"priority": 1})).group(
            "small",
            1,
            4,
            json!({}),
        );
        assert_eq!(
            decided(&cluster, &["low", "high", "small"], 0),
            ["high: takes a1 a2", "low: ", "small: takes a3"]
        );
    }

    #[test]
    fn a_gang_that_was_overtaken_for_long_has_free_nodes_saved() {
        let mut cluster = Cluster::new(&[2]);
        cluster.plain("a1", 4).group("large", 2, 4, json!({})).group("small", 1, 4, json!({}));
        assert_eq!(decided(&cluster, &["large", "small"], 599), ["large: ", "small: takes a2"]);
        assert_eq!(decided(&cluster, &["large", "small"], 600), ["large: saves a1 a2", "small: "]);
    }

    #[test]
    fn it_preempts_no_more_than_it_needs_and_nobody_for_room_that_is_coming() {
        let mut cluster = Cluster::new(&[2]);
        cluster.plain("a1", 4).plain("a2", 1).group("g", 1, 4, json!({"priority": 1}));
        assert_eq!(decided(&cluster, &["g"], 0), ["g: evicts on-a2, awaits a2"]);
        cluster.put(Kind::Pod, "on-a1", json!({"metadata": {"deletionTimestamp": "1970-01-01T00:00:30Z"}}));
        assert_eq!(decided(&cluster, &["g"], 0), ["g: awaits a1"]);
    }
}
