//! Which Events to write, and when.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use cliquet_planner::report::{Event, Topic};
use jiff::Timestamp;
use tokio::time::Instant;

const NAMESPACES_AT_ONCE: usize = 32;
/// A waiting group's numbers may change with every plan.
pub(super) const UPDATE_AFTER: Duration = Duration::from_secs(2);
/// The API server forgets Events after an hour by default.
pub(super) const RENEW_AFTER: Duration = Duration::from_secs(20 * 60);
/// Beyond this, a new warning is dropped. The planner repeats it for as long as it holds.
const MAX_ENTRIES: usize = 200_000;

type Id = (String, Topic);

pub(super) struct Entry {
    pub event: Event,
    pub first: Timestamp,
    pub count: u32,
    written: Option<Instant>,
    is_queued: bool,
}

#[derive(Default)]
pub(super) struct Outbox {
    entries: HashMap<Id, Entry>,
    queue: BTreeSet<(Instant, Id)>,
    /// The namespaces with a write in flight, so that one that hangs holds up no other.
    busy: HashSet<String>,
    /// What came due in each while it was busy.
    behind: HashMap<String, VecDeque<(Instant, Id)>>,
}

impl Outbox {
    pub fn tell(&mut self, event: Event, now: Instant) {
        let id = (event.uid.clone(), event.topic);
        if (!event.is_warning || self.entries.len() >= MAX_ENTRIES) && !self.entries.contains_key(&id) {
            return;
        }
        let new = || Entry {
            event: event.clone(),
            first: Timestamp::now(),
            count: 0,
            written: None,
            is_queued: false,
        };
        let entry = self.entries.entry(id.clone()).or_insert_with(new);
        let is_news = entry.event != event || entry.written.is_none_or(|at| now >= at + RENEW_AFTER);
        if is_news && !entry.is_queued {
            self.queue.insert((entry.written.map_or(now, |at| now.max(at + UPDATE_AFTER)), id));
        }
        (entry.event, entry.is_queued) = (event, entry.is_queued || is_news);
    }

    /// The next Event if one is due, or else when to ask again. Its namespace gives no other until it is finished.
    pub fn take(&mut self, now: Instant) -> Result<&Entry, Instant> {
        while let Some((due, _)) = self.queue.first().filter(|_| self.busy.len() < NAMESPACES_AT_ONCE) {
            if *due > now {
                return Err(*due);
            }
            let Some((due, id)) = self.queue.pop_first() else { break };
            let Some(namespace) = self.entries.get(&id).map(|entry| &entry.event.key.namespace) else {
                continue;
            };
            if !self.busy.insert(namespace.clone()) {
                self.behind.entry(namespace.clone()).or_default().push_back((due, id));
                continue;
            }
            let entry = self.entries.get_mut(&id).ok_or(now)?;
            (entry.count, entry.written, entry.is_queued) = (entry.count + 1, Some(now), false);
            return Ok(entry);
        }
        Err(now + RENEW_AFTER)
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn finish(&mut self, namespace: &str) {
        self.busy.remove(namespace);
        self.queue.extend(self.behind.get_mut(namespace).and_then(VecDeque::pop_front));
        self.behind.retain(|_, behind| !behind.is_empty());
    }

    /// Whether it did.
    pub fn forget_unless_queued(&mut self, id: &Id) -> bool {
        self.entries.get(id).is_some_and(|entry| !entry.is_queued) && self.entries.remove(id).is_some()
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.entries
            .retain(|_, entry| entry.is_queued || entry.written.is_some_and(|at| now < at + RENEW_AFTER * 2));
    }
}

#[cfg(test)]
mod tests {
    use cliquet_api::reason::Reason;

    use super::*;
    use cliquet_planner::model::{Key, Kind};

    fn event(message: &str, is_warning: bool) -> Event {
        let (key, uid) = (Key::default(), String::new());
        Event {
            kind: Kind::Pod,
            key,
            uid,
            topic: Topic::Waiting,
            reason: Reason::NoRoom,
            message: message.into(),
            is_warning,
            awaits_eviction_of: None,
        }
    }

    #[test]
    fn only_news_is_written_and_the_latest_wins() {
        let (mut outbox, start) = (Outbox::default(), Instant::now());
        let mut step = |message, is_warning, after| {
            outbox.tell(event(message, is_warning), start + after);
            outbox.finish("");
            outbox.take(start + after).ok().map(|entry| entry.event.message.clone())
        };
        assert_eq!(step("placed", false, Duration::ZERO), None);
        assert_eq!(step("has 3", true, Duration::ZERO).as_deref(), Some("has 3"));
        assert_eq!(step("has 2", true, Duration::ZERO), None);
        assert_eq!(step("has 1", true, UPDATE_AFTER).as_deref(), Some("has 1"));
        assert_eq!(step("has 1", true, UPDATE_AFTER * 5), None);
        assert_eq!(step("has 1", true, UPDATE_AFTER + RENEW_AFTER).as_deref(), Some("has 1"));
    }

    #[test]
    fn a_namespace_has_one_event_in_flight_and_loses_none() {
        let (mut outbox, now) = (Outbox::default(), Instant::now());
        for (namespace, uid) in [("a", "1"), ("a", "2"), ("a", "3"), ("b", "4")] {
            outbox.tell(Event { key: Key::new(namespace, ""), uid: uid.into(), ..event("", true) }, now);
        }
        let mut taken = || {
            let all = Vec::from_iter(std::iter::from_fn(|| Some(outbox.take(now).ok()?.event.uid.clone())));
            outbox.finish("a");
            all.concat()
        };
        assert_eq!([taken(), taken(), taken(), taken()], ["14", "2", "3", ""]);
    }
}
