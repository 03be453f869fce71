//! What a stage remembers of each domain from one plan to the next, and when it must look again.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::Key;

/// Answers "has this been so for that long?". A timer that one plan does not ask about starts afresh in the next.
#[derive(Debug)]
pub(crate) struct Timers<T> {
    now: Timestamp,
    earlier: HashMap<T, Timestamp>,
    running: HashMap<T, Timestamp>,
    wake_at: Option<Timestamp>,
    has_fired: bool,
    wants_every_plan: bool,
}

impl<T: Eq + Hash> Timers<T> {
    fn new(now: Timestamp) -> Self {
        let (earlier, running) = Default::default();
        Self { now, earlier, running, wake_at: None, has_fired: false, wants_every_plan: false }
    }

    fn into_next_plan(self, now: Timestamp) -> Self {
        Self {
            has_fired: self.wake_at.is_some_and(|time| time <= now),
            earlier: self.running,
            ..Self::new(now)
        }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Whether a time that the last plan waited for has come.
    pub fn has_fired(&self) -> bool {
        self.has_fired
    }

    pub fn since(&mut self, timer: T) -> Timestamp {
        let since = self.earlier.get(&timer).copied().unwrap_or(self.now);
        *self.running.entry(timer).or_insert(since)
    }

    pub fn has_held(&mut self, timer: T, duration: Duration) -> bool {
        let since = self.since(timer);
        self.has_passed(since + duration)
    }

    /// If it has not, there is a plan when it does.
    pub fn has_passed(&mut self, time: Timestamp) -> bool {
        self.plan_again_at(time);
        time <= self.now
    }

    pub fn plan_again_at(&mut self, time: Timestamp) {
        if time > self.now {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
    }

    /// For a domain that any change in the cluster may help.
    pub fn include_in_next_plan(&mut self) {
        self.wants_every_plan = true;
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.wake_at.is_none() && !self.wants_every_plan
    }
}

/// One stage's notes and timers. A domain with neither takes no room.
#[derive(Debug)]
pub(crate) struct PerDomain<N, T>(BTreeMap<Key, (N, Timers<T>)>);

impl<N, T> Default for PerDomain<N, T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<N: Default + PartialEq, T: Eq + Hash> PerDomain<N, T> {
    /// Takes a domain's out, for one plan.
    pub fn take(&mut self, domain: &Key, now: Timestamp) -> (N, Timers<T>) {
        match self.0.remove(domain) {
            Some((notes, timers)) => (notes, timers.into_next_plan(now)),
            None => (N::default(), Timers::new(now)),
        }
    }

    pub fn put(&mut self, domain: &Key, notes: N, timers: Timers<T>) {
        if !timers.is_idle() || notes != N::default() {
            self.0.insert(domain.clone(), (notes, timers));
        }
    }

    /// Between two plans.
    pub fn entry(&mut self, domain: &Key) -> &mut (N, Timers<T>) {
        self.0.entry(domain.clone()).or_insert_with(|| (N::default(), Timers::new(Timestamp::MIN)))
    }

    pub fn get_mut(&mut self, domain: &Key) -> Option<&mut N> {
        self.0.get_mut(domain).map(|(notes, _)| notes)
    }

    pub fn notes(&self) -> impl Iterator<Item = &N> {
        self.0.values().map(|(notes, _)| notes)
    }

    pub fn notes_by_key(&self) -> impl Iterator<Item = (&Key, &N)> {
        self.0.iter().map(|(key, (notes, _))| (key, notes))
    }

    /// Those of a hand-written domain's segments of which it has anything.
    pub fn segments_of(&self, domain: &Key) -> impl Iterator<Item = &Key> + use<'_, N, T> {
        self.0.range(domain.segments()).map(|(key, _)| key)
    }

    /// The domains that a plan must look at although they have not changed.
    pub fn due(&self, now: Timestamp) -> impl Iterator<Item = &Key> {
        let is_due =
            move |timers: &Timers<T>| timers.wants_every_plan || timers.wake_at.is_some_and(|at| at <= now);
        self.0.iter().filter(move |(_, (_, timers))| is_due(timers)).map(|(domain, _)| domain)
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.0.values().filter_map(|(_, timers)| timers.wake_at).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_runs_only_while_each_plan_asks_about_it() {
        let (mut memory, key, second) =
            (PerDomain::<(), ()>::default(), Key::default(), Duration::from_secs(1));
        let mut plan_at = |seconds, asks: bool| {
            let (notes, mut timers) = memory.take(&key, Timestamp::UNIX_EPOCH + second * seconds);
            let has_held = asks && timers.has_held((), second * 2);
            memory.put(&key, notes, timers);
            (has_held, memory.wake_at().map(|time| time.as_second()))
        };
        assert_eq!([plan_at(0, true), plan_at(2, true)], [(false, Some(2)), (true, None)]);
        assert_eq!([plan_at(3, false), plan_at(4, true)], [(false, None), (false, Some(6))]);
    }
}
