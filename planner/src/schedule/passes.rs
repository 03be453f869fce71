//! The two passes over the gangs: what they have, and then in queue order what they get.

use std::time::Duration;

use cliquet_api::resources::{MoveCause, MovePhase, MoveSpec};
use jiff::Timestamp;

use super::gang_turn::take_turns;
use super::memory::{Memory, Past};
use super::order::put_in_order;
use super::patience::Progress;
use super::queue::{Entry, Mode, Queue, Turns};
use super::quota::name_who_gives_way;
use super::repack::RepackHistory;
use super::repack_start::start_repacking;
use super::wholeness::partial_gang;
use super::{Decision, GangDecision, Wait};
use crate::capacity::{Capacity, Promises};
use crate::gang::Gang;
use crate::health::Health;
use crate::snapshot::{ChangedCliques, Changes};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Schedule<'a> {
    /// In queue order.
    pub gangs: Vec<GangDecision<'a>>,
    /// For their segments, in the same order.
    pub decisions: Vec<Decision<'a>>,
    pub promises: Promises<'a>,
    /// To be stored for segments that this plan has no decision for.
    pub further_moves: Vec<MoveSpec>,
}

pub(crate) fn schedule<'a>(
    gangs: &'a [Gang<'a>],
    mut capacity: Capacity<'a>,
    health: &'a Health,
    changes: &'a Changes,
    memory: Memory,
    mode: Mode,
    now: Timestamp,
) -> (Schedule<'a>, Memory) {
    let Memory { mut domains, unsettled, promised, had_victims, mut recent_moves, mut spare_keepers } =
        memory;
    let (snapshot, changed) =
        (capacity.snapshot, if had_victims { &ChangedCliques::All } else { &changes.room });
    capacity.unsettled = unsettled;
    let mut queue = Queue::new(capacity, health, changed, promised, mode);
    let moves = gangs.iter().flat_map(|it| &it.segments).filter_map(|it| it.stored_move);
    moves
        .filter(|it| it.spec.cause != MoveCause::Repack || !it.is(MovePhase::Reserving))
        .for_each(|it| _ = recent_moves.entry(it.meta.uid.clone()).or_insert((it.spec.cause, now)));
    recent_moves.retain(|_, (_, since)| now < *since + HOUR);
    queue.moves_this_hour = recent_moves.values().filter(|it| it.0 == MoveCause::Fault).count();
    if queue.capacity.settings.repacks_per_hour > 0 {
        let repacks = recent_moves.iter().filter(|(_, it)| it.0 == MoveCause::Repack);
        let timeout = queue.capacity.settings.reservation_timeout;
        queue.repacks = RepackHistory {
            this_hour: repacks.clone().count(),
            in_time: repacks.filter(|(_, it)| now < it.1 + timeout).map(|(uid, _)| uid.clone()).collect(),
            avoiding: domains
                .notes_by_key()
                .filter(|(_, it)| !it.avoided.is_empty())
                .map(|(key, _)| key.clone())
                .collect(),
        };
    }

    let mut all = Vec::new();
    for gang in gangs {
        let mut turns = Turns { gang, progress: Progress::of(gang), entries: Vec::new(), has_changed: false };
        let (count, priority) =
            (gang.segment_count(), gang.priority().or_else(|| gang.running_priority()).unwrap_or(i32::MIN));
        for (number, segment) in gang.segments.iter().enumerate() {
            let (mut notes, mut timers) = domains.take(&segment.key, now);
            let domain = segment.key.domain();
            let has_changed = timers.has_fired() || changes.domains.contains(&domain);
            turns.has_changed |= has_changed;
            notes.no_fit.take_if(|_| has_changed);
            notes.avoided.retain(|_, (_, until)| !timers.has_passed(*until));
            let has_succeeded = changes.succeeded.contains(&domain);
            if segment.counted.is_empty() && has_succeeded {
                notes.past = Past::Finished;
            }
            notes.has_finished_pods = has_succeeded
                || (notes.has_finished_pods && (!segment.placed.is_empty() || notes.past == Past::Finished));
            let (number, is_exclusive) = ((number, count), gang.is_exclusive);
            let decision = Decision { number, is_exclusive, ..Decision::new(segment, priority) };
            let mut entry = Entry { decision, notes, timers };
            queue.keep(turns.progress, &mut entry);
            turns.entries.push(entry);
        }
        let partial = partial_gang(snapshot, gang, turns.entries.iter().map(|it| (&it.decision, &it.notes)));
        turns.entries.iter_mut().for_each(|it| it.decision.partial_gang.clone_from(&partial));
        all.push(turns);
    }
    put_in_order(&mut all, snapshot, queue.capacity.settings, now);
    let verdicts = Vec::from_iter(all.iter_mut().map(|turns| take_turns(&mut queue, turns)));
    let further_moves = start_repacking(&mut queue, &mut all);

    let mut schedule = Schedule { further_moves, ..Schedule::default() };
    for (turns, verdict) in all.into_iter().zip(verdicts) {
        let first = schedule.decisions.len();
        let may_guard = !turns.gang.has_kueue_topology();
        for Entry { mut decision, notes, timers } in turns.entries {
            decision.guarded.retain(|_, _| may_guard);
            if decision.segment.exists() || notes.pending_victims.is_some() {
                domains.put(&decision.segment.key, notes, timers);
            }
            match &decision.spares {
                Some(spares) => spare_keepers.insert(decision.segment.key.clone(), spares.clique.clone()),
                None => spare_keepers.remove(&decision.segment.key),
            };
            schedule.decisions.push(decision);
        }
        schedule.gangs.push(GangDecision {
            gang: turns.gang,
            decisions: first..schedule.decisions.len(),
            verdict,
        });
    }
    schedule.decisions.iter().for_each(|decision| queue.forget_earlier_domains(decision));
    note_quota_deadlocks(&mut schedule);

    let (mut promised, unsettled) =
        (queue.capacity.promised_cliques(), std::mem::take(&mut queue.capacity.unsettled));
    promised.extend(queue.savings.cliques.iter().copied().cloned());
    let had_victims = !queue.pending_victims.is_empty();
    let memory = Memory { domains, unsettled, promised, had_victims, recent_moves, spare_keepers };
    (Schedule { promises: queue.capacity.into_promises(), ..schedule }, memory)
}

fn note_quota_deadlocks(Schedule { gangs, decisions, .. }: &mut Schedule) {
    let of_each = gangs.iter().flat_map(|it| it.decisions.clone().map(move |_| it.gang));
    let waits = of_each
        .zip(decisions)
        .flat_map(|(gang, it)| it.choice.waits.iter_mut().map(move |(_, wait)| (gang, wait)));
    let shortages = waits.filter_map(|(gang, wait)| match wait {
        Wait::Quota(shortage) => Some((&*gang.segments[0].key.namespace, gang.title(), shortage)),
        _ => None,
    });
    name_who_gives_way(shortages.collect());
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
        let gangs = Vec::from_iter(
            groups.iter().map(|name| Gang { segments: vec![cluster.segment(name)], ..Gang::default() }),
        );
        let (capacity, now) = (
            Capacity::new(&cluster.snapshot, &settings, &drafts, &[]),
            Timestamp::from_second(seconds).unwrap(),
        );
        let health = Health::default();
        let (schedule, _) =
            schedule(&gangs, capacity, &health, &changes, Memory::default(), Mode::Forecast, now);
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
