use std::collections::BTreeMap;

use cliquet_planner::model::{Kind, Object};
use cliquet_planner::report::Topic;
use cliquet_planner::snapshot::Snapshot;
use cliquet_planner::writes::{Purpose, Write};
use cliquet_planner::{Memory, Settings, plan};
use jiff::Timestamp;

use super::Cluster;

/// One allocator, with watches that lag for as long as a test lets them.
#[derive(Default)]
pub struct Leader {
    /// Its snapshot.
    pub snapshot: Snapshot,
    settings: Settings,
    memory: Memory,
    seen: BTreeMap<Kind, usize>,
    /// When it asked to plan again.
    pub wake_at: Option<Timestamp>,
    /// The reason and message of each Event, by the name of its object and its topic.
    pub events: BTreeMap<(String, Topic), String>,
    /// The writes that changed something. Readers may drain it.
    pub written: Vec<(Purpose, String)>,
}

impl Leader {
    /// A leader that has seen nothing.
    pub fn new(settings: Settings) -> Self {
        Self { snapshot: Snapshot::new(&settings), settings, ..Self::default() }
    }

    /// A leader that has just listed everything.
    pub fn elected(cluster: &Cluster) -> Self {
        let mut leader = Self::new(cluster.settings.clone());
        for (&kind, (forgotten, changes)) in &cluster.history {
            leader.snapshot.reset(
                kind,
                cluster
                    .all(kind)
                    .filter_map(|object| Object::read(kind, object, Default::default()).ok())
                    .collect(),
            );
            leader.seen.insert(kind, forgotten + changes.len());
        }
        leader
    }

    /// Catches up with every kind.
    pub fn catch_up(&mut self, cluster: &Cluster) {
        cluster.history.keys().for_each(|kind| self.watch(cluster, *kind));
    }

    /// Catches up with one kind.
    pub fn watch(&mut self, cluster: &Cluster, kind: Kind) {
        self.watch_some(cluster, kind, usize::MAX);
    }

    /// Takes in the next few changes of one kind.
    pub fn watch_some(&mut self, cluster: &Cluster, kind: Kind, count: usize) {
        let Some((forgotten, changes)) = cluster.history.get(&kind) else { return };
        let seen = self.seen.entry(kind).or_default();
        for object in changes[*seen - forgotten..].iter().take(count) {
            self.snapshot.apply(object.clone());
            *seen += 1;
        }
    }

    /// Plans once.
    pub fn plan(&mut self, now: Timestamp) -> Vec<Write> {
        let (changes, memory) = (self.snapshot.take_changes(), std::mem::take(&mut self.memory));
        let (plan, memory) = plan(&self.snapshot, &changes, &self.settings, memory, now);
        for event in plan.events {
            self.events.insert((event.key.name, event.topic), format!("{}: {}", event.reason, event.message));
        }
        (self.wake_at, self.memory) = (memory.wake_at(), memory);
        plan.writes
    }

    /// Has the next plan look at everything, as the allocator's loop does once a minute.
    pub fn touch_all(&mut self) {
        self.snapshot.touch_all();
    }

    /// Tells the planner that its writes wait for their turn, or no longer do.
    pub fn note_backlog(&mut self, per_second: Option<u32>) {
        self.memory.note_backlog(per_second);
    }

    /// Has the next plan make a write again, if it is still needed.
    pub fn touch(&mut self, write: &Write) {
        self.snapshot.touch(write.kind, &write.key, write.domain.as_ref());
    }

    /// Makes a write and takes in the answer, as the executor does. It says whether anything changed.
    pub fn send(&mut self, cluster: &mut Cluster, write: &Write) -> bool {
        let refusal = (cluster.refused == Some(write.kind)).then_some("forbidden by the test");
        self.memory.note_answer(write, refusal);
        let has_changed = refusal.is_none() && cluster.execute(write);
        if has_changed {
            self.memory.note_made(write);
        }
        match cluster.get(write.kind, &write.key.name).filter(|_| has_changed) {
            Some(object) => self.snapshot.apply(
                Object::read(write.kind, object, Default::default()).expect("it was readable when stored"),
            ),
            None => self.touch(write),
        }
        self.written.extend(has_changed.then(|| (write.purpose, write.key.name.clone())));
        has_changed
    }

    /// Why a Pod or a domain waits.
    pub fn why(&self, name: &str) -> &str {
        self.events.get(&(name.to_owned(), Topic::Waiting)).map_or("", String::as_str)
    }
}
