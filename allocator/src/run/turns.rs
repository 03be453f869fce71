//! Which of a plan's writes to make now.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cliquet_planner::model::{Key, Kind};
use cliquet_planner::writes::{Action, Purpose, Write};
use cliquet_service::backoff::Backoff;
use tokio::time::Instant;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// How far the watches may be behind a server that is busy enough to answer late.
const WATCH_LAG: Duration = Duration::from_secs(5);
/// Limits on the writes that are left to run while planning goes on. Each holds a connection.
const LATE_PER_GANG: usize = 32;
const LATE_PER_LANE: usize = 64;
const LATE_IN_ALL: usize = 128;
/// Whatever the total, so that a lane can show that it is well.
const LATE_IN_ANY_LANE: usize = 4;

/// A kind in a namespace. Admission webhooks choose by these, so its writes tend to hang together.
type Lane = (Kind, String);

fn lane_of(write: &Write) -> Lane {
    (write.kind, write.key.namespace.clone())
}

/// What is known of the writes that were just tried.
#[derive(Default)]
pub(super) struct Attempts {
    /// Each failed, or its effect has not reached the snapshot yet. With the time at which it may be repeated.
    answered: HashMap<(Kind, Key, Purpose), (Action, Instant, Backoff)>,
    /// Those that are not answered yet and no longer waited for, with their domain.
    late: HashMap<(Kind, Key, Purpose), Option<Key>>,
    /// With when each was last seen to be slow.
    slow_lanes: HashMap<Lane, Instant>,
}

#[derive(Default)]
pub(super) struct Turn {
    /// Those whose answers the next plan should see.
    pub awaited: Vec<Write>,
    /// Those of slow lanes, which are only started.
    pub unawaited: Vec<Write>,
    /// Those that did not fit, and must be planned again.
    pub deferred: Vec<Write>,
    /// Those that must be planned again when a late write has its answer.
    pub blocked: Vec<Write>,
    /// Those that were just tried, with the time at which each may be repeated.
    pub held_back: Vec<(Instant, Write)>,
}

fn id_of(write: &Write) -> (Kind, Key, Purpose) {
    (write.kind, write.key.clone(), write.purpose)
}

impl Attempts {
    /// Chooses up to `most` writes: by urgency, and then in the planner's order, which is the queue's.
    pub fn choose(&mut self, mut planned: Vec<Write>, most: usize, now: Instant) -> Turn {
        self.answered.retain(|_, (_, not_before, _)| now < *not_before + LAST_RETRY * 2);
        self.slow_lanes.retain(|_, seen| now < *seen + LAST_RETRY * 3);
        planned.sort_by_key(|write| write.urgency);
        let busy: HashSet<_> = self.late.keys().map(|(kind, key, _)| (*kind, key.clone())).collect();
        // The planner does not see where a late allocation lands, and may give a sibling the same place.
        let allocating = self.late.iter().filter(|((.., purpose), _)| *purpose == Purpose::AllocateClaim);
        let allocating: HashSet<_> = allocating.map(|(_, domain)| domain.clone()).collect();
        let mut turn = Turn::default();
        for write in planned {
            let tried = self.answered.get(&id_of(&write)).filter(|(action, ..)| *action == write.action);
            let is_slow = self.slow_lanes.contains_key(&lane_of(&write));
            if busy.contains(&(write.kind, write.key.clone()))
                || (write.purpose == Purpose::AllocateClaim && allocating.contains(&write.domain))
                || (is_slow && !self.has_room_for_late(&write))
            {
                turn.blocked.push(write);
            } else if let Some((_, not_before, _)) = tried.filter(|(_, not_before, _)| now < *not_before) {
                turn.held_back.push((*not_before, write));
            } else if turn.awaited.len() + turn.unawaited.len() == most {
                turn.deferred.push(write);
            } else if is_slow {
                self.note_late(&write, now);
                turn.unawaited.push(write);
            } else {
                turn.awaited.push(write);
            }
        }
        turn
    }

    fn has_room_for_late(&self, write: &Write) -> bool {
        let in_lane = self
            .late
            .keys()
            .filter(|(kind, key, _)| *kind == write.kind && key.namespace == write.key.namespace);
        let of_gang = self.late.values().filter(|domain| domain.is_some() && **domain == write.domain);
        let in_lane = in_lane.count();
        (self.late.len() < LATE_IN_ALL || in_lane < LATE_IN_ANY_LANE)
            && in_lane < LATE_PER_LANE
            && of_gang.count() < LATE_PER_GANG
    }

    /// Notes that a write's answer is no longer waited for. Nor is that of any in its lane, until one is prompt.
    pub fn note_late(&mut self, write: &Write, now: Instant) {
        self.late.insert(id_of(write), write.domain.clone());
        self.slow_lanes.insert(lane_of(write), now);
    }

    /// Gives the time at which the same write may be repeated.
    pub fn note_answer(&mut self, write: &Write, is_prompt: bool, now: Instant) -> Instant {
        let id = id_of(write);
        self.late.remove(&id);
        let lane = lane_of(write);
        if is_prompt && !self.late.keys().any(|(kind, key, _)| (*kind, &key.namespace) == (lane.0, &lane.1)) {
            self.slow_lanes.remove(&lane);
        }
        let tried = self.answered.remove(&id).filter(|(action, ..)| *action == write.action);
        let mut backoff = tried.map_or(Backoff::new(FIRST_RETRY, LAST_RETRY), |(.., backoff)| backoff);
        let not_before = now + backoff.delay();
        self.answered.insert(id, (write.action.clone(), not_before, backoff));
        not_before
    }

    /// Puts off repeating a write that was made, and that only a watch can bring into the snapshot.
    pub fn await_watch(&mut self, write: &Write, again: Instant) -> Instant {
        let later = again + WATCH_LAG;
        self.answered.entry(id_of(write)).and_modify(|(_, not_before, _)| *not_before = later);
        later
    }
}

#[cfg(test)]
mod tests {
    use cliquet_planner::writes::Urgency;

    use super::*;

    fn write(namespace: &str, name: impl ToString, urgency: Urgency, version: u64) -> Write {
        let (key, action) = (Key::new(namespace, &name.to_string()), Action::Delete(version));
        Write { purpose: Purpose::DeleteClaim, kind: Kind::Pod, key, action, domain: None, urgency }
    }

    fn names(writes: &[Write]) -> String {
        writes.iter().map(|write| &*write.key.name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_same_write_backs_off_from_its_answer_and_a_changed_one_goes_at_once() {
        let (mut attempts, mut now) = (Attempts::default(), Instant::now());
        let [same, changed] = [1, 2].map(|version| write("", "", Urgency::Decision, version));
        for most in [1, 2, 4].map(|factor| FIRST_RETRY * factor) {
            assert_eq!(attempts.choose(vec![same.clone()], 1, now).awaited.len(), 1);
            now += LAST_RETRY;
            let again = attempts.note_answer(&same, false, now);
            assert!((most / 2..=most).contains(&(again - now)), "{:?}", again - now);
            assert_eq!(attempts.choose(vec![same.clone()], 1, now).held_back, [(again, same.clone())]);
            assert_eq!(attempts.choose(vec![changed.clone()], 1, now).awaited.len(), 1);
            now = again;
        }
    }

    #[test]
    fn under_a_backlog_the_nearly_placed_go_first_and_failing_writes_starve_none() {
        let (mut attempts, now) = (Attempts::default(), Instant::now());
        let planned = [
            ("label", Urgency::Upkeep),
            ("b", Urgency::Claim),
            ("a", Urgency::Claim),
            ("pod", Urgency::Release),
        ];
        let mut chosen = || {
            let turn =
                attempts.choose(planned.map(|(name, urgency)| write("", name, urgency, 1)).into(), 2, now);
            turn.awaited.iter().for_each(|write| _ = attempts.note_answer(write, true, now));
            (names(&turn.awaited), turn.deferred.len())
        };
        assert_eq!([chosen(), chosen()], [("pod b".to_owned(), 2), ("a label".to_owned(), 0)]);
    }

    #[test]
    fn invariant_13_hanging_writes_are_limited_and_take_no_turn_from_others() {
        let (mut attempts, now) = (Attempts::default(), Instant::now());
        let hanging = |namespace, gang: usize| {
            let domain = Some(Key::new(namespace, &gang.to_string()));
            (0..100).map(move |pod| Write {
                domain: domain.clone(),
                ..write(namespace, format!("{gang}-{pod}"), Urgency::Release, 1)
            })
        };
        ["a", "b", "c"]
            .iter()
            .for_each(|namespace| attempts.note_late(&hanging(namespace, 0).next().unwrap(), now));
        let mut started = |planned: Vec<Write>| {
            let turn = attempts.choose(
                [planned, vec![write("other", "well", Urgency::Upkeep, 1)]].concat(),
                70,
                now,
            );
            assert_eq!(names(&turn.awaited), "well");
            turn.unawaited.len()
        };
        assert_eq!(started(hanging("a", 0).collect()), LATE_PER_GANG - 1);
        assert_eq!(
            started((0..5).flat_map(|gang| hanging("a", gang)).collect()),
            LATE_PER_LANE - LATE_PER_GANG
        );
        let others = (0..5).flat_map(|gang| hanging("b", gang).chain(hanging("c", gang)));
        assert_eq!(started(others.collect()), LATE_IN_ALL - LATE_PER_LANE - 2);
    }

    #[test]
    fn a_lane_is_waited_for_again_once_it_answers_promptly() {
        let (mut attempts, now) = (Attempts::default(), Instant::now());
        let [first, second, third] = [1, 2, 3].map(|name| write("", name, Urgency::Release, 1));
        attempts.note_late(&first, now);
        attempts.note_answer(&first, false, now);
        assert_eq!(names(&attempts.choose(vec![second.clone()], 1, now).unawaited), "2");
        attempts.note_answer(&second, true, now);
        assert_eq!(names(&attempts.choose(vec![third], 1, now).awaited), "3");
    }

    #[test]
    fn a_lane_that_was_slow_once_is_not_shut_out_by_those_that_hang() {
        let (mut attempts, now) = (Attempts::default(), Instant::now());
        (0..LATE_IN_ALL).for_each(|name| attempts.note_late(&write("hangs", name, Urgency::Release, 1), now));
        let [first, second] = [1, 2].map(|name| write("well", name, Urgency::Release, 1));
        attempts.note_late(&first, now);
        attempts.note_answer(&first, false, now);
        assert_eq!(names(&attempts.choose(vec![second], 1, now).unawaited), "2");
    }

    #[test]
    fn a_gang_gets_no_further_allocation_while_the_place_of_one_is_in_doubt() {
        let (mut attempts, now) = (Attempts::default(), Instant::now());
        let [late, sibling, other] = [("1", "g"), ("2", "g"), ("3", "h")].map(|(name, gang)| Write {
            purpose: Purpose::AllocateClaim,
            domain: Some(Key::new("", gang)),
            ..write("", name, Urgency::Allocation, 1)
        });
        attempts.note_late(&late, now);
        assert_eq!(names(&attempts.choose(vec![sibling, other], 2, now).blocked), "2");
    }
}
