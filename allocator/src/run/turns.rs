//! Which of a plan's writes to make now.

use std::collections::HashMap;
use std::time::Duration;

use cliquet_service::backoff::Backoff;
use tokio::time::Instant;

use cliquet_planner::model::{Key, Kind};
use cliquet_planner::writes::{Action, Purpose, Write};

pub(super) const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(10);

/// The writes that were just tried. Each failed, or its effect has not reached the snapshot yet.
#[derive(Default)]
pub(super) struct Attempts(HashMap<(Kind, Key, Purpose), (Action, Instant, Backoff)>);

#[derive(Default)]
pub(super) struct Turn {
    pub writes: Vec<Write>,
    /// Those that did not fit, and must be planned again.
    pub deferred: Vec<Write>,
    /// Those that were just tried, with the time at which each may be repeated.
    pub held_back: Vec<(Instant, Write)>,
}

impl Attempts {
    /// Chooses up to `most` writes: by urgency, and then in the planner's order, which is the queue's.
    pub fn choose(&mut self, mut planned: Vec<Write>, most: usize, now: Instant) -> Turn {
        self.0.retain(|_, (_, not_before, _)| now < *not_before + LAST_RETRY);
        planned.sort_by_key(|write| write.urgency);
        let mut turn = Turn::default();
        for write in planned {
            if turn.writes.len() == most {
                turn.deferred.push(write);
                continue;
            }
            let id = (write.kind, write.key.clone(), write.purpose);
            let mut backoff = match self.0.get(&id).filter(|(action, ..)| *action == write.action) {
                Some((_, not_before, _)) if now < *not_before => {
                    turn.held_back.push((*not_before, write));
                    continue;
                }
                Some((.., backoff)) => *backoff,
                None => Backoff::new(FIRST_RETRY, LAST_RETRY),
            };
            self.0.insert(id, (write.action.clone(), now + backoff.delay(), backoff));
            turn.writes.push(write);
        }
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cliquet_planner::writes::Urgency;

    fn write(name: &str, urgency: Urgency, version: u64) -> Write {
        let (key, action) = (Key::new("", name), Action::Delete(version));
        Write { purpose: Purpose::DeleteClaim, kind: Kind::Pod, key, action, domain: None, urgency }
    }

    #[test]
    fn the_same_write_backs_off_and_a_changed_one_goes_at_once() {
        let (mut attempts, start) = (Attempts::default(), Instant::now());
        let mut retry_of = |version, now| {
            attempts
                .choose(vec![write("", Urgency::Decision, version)], 1, now)
                .held_back
                .pop()
                .map(|(at, _)| at)
        };
        assert_eq!(retry_of(1, start), None);
        assert_eq!(retry_of(1, start), Some(start + FIRST_RETRY));
        assert_eq!(retry_of(1, start + FIRST_RETRY), None);
        assert_eq!(retry_of(1, start + FIRST_RETRY), Some(start + FIRST_RETRY * 3));
        assert_eq!(retry_of(2, start + FIRST_RETRY), None);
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
            let turn = attempts.choose(planned.map(|(name, urgency)| write(name, urgency, 1)).into(), 2, now);
            (
                turn.writes.into_iter().map(|write| write.key.name).collect::<Vec<_>>().join(" "),
                turn.deferred.len(),
            )
        };
        assert_eq!([chosen(), chosen()], [("pod b".to_owned(), 2), ("a label".to_owned(), 0)]);
    }
}
