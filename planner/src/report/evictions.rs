//! Holds back the news of an eviction until the API server has made it.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Event;
use crate::model::{Key, Kind};
use crate::writes::{Action, Write};

/// Longer than any write takes.
const FORGET_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct EvictionNews {
    /// By Pod, with when they were last planned.
    held: HashMap<Key, (Timestamp, Vec<Event>)>,
    due: Vec<Event>,
}

impl EvictionNews {
    pub fn note_made(&mut self, write: &Write) {
        if write.kind == Kind::Pod
            && matches!(write.action, Action::Evict(_) | Action::EvictUnchanged(_) | Action::Delete(_))
        {
            self.due.extend(self.held.remove(&write.key).into_iter().flat_map(|(_, events)| events));
        }
    }

    /// Takes those of a plan's Events that are only planned, and puts in those that have come true.
    pub fn exchange(&mut self, events: &mut Vec<Event>, now: Timestamp) {
        let mut planned = HashMap::<_, Vec<_>>::new();
        for mut event in events.extract_if(.., |it| it.awaits_eviction_of.is_some()) {
            planned.entry(event.awaits_eviction_of.take().unwrap_or_default()).or_default().push(event);
        }
        self.held.retain(|_, (since, _)| now < *since + FORGET_AFTER);
        self.held.extend(planned.into_iter().map(|(pod, events)| (pod, (now, events))));
        events.append(&mut self.due);
    }
}
