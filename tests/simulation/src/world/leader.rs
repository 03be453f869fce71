use std::collections::{BTreeMap, HashMap};

use cliquet_allocator::cluster::Cluster;
use cliquet_allocator::model::{Kind, Object};
use cliquet_allocator::plan::{Planner, Settings, Topic, Write};
use jiff::Timestamp;

use super::World;

/// One allocator, with watches that lag for as long as a test lets them.
#[derive(Default)]
pub struct Leader {
    /// Its snapshot.
    pub cluster: Cluster,
    planner: Planner,
    seen: HashMap<Kind, usize>,
    /// When it asked to plan again.
    pub wake_at: Option<Timestamp>,
    /// The reason and message of each Event, by the name of its object and its topic.
    pub events: BTreeMap<(String, Topic), String>,
    /// The writes that changed something. Readers may drain it.
    pub written: Vec<(&'static str, String)>,
}

impl Leader {
    /// A leader that has seen nothing.
    pub fn new(settings: Settings) -> Self {
        Self { planner: Planner::new(settings), ..Self::default() }
    }

    /// A leader that has just listed everything.
    pub fn elected(world: &World) -> Self {
        let mut leader = Self::new(world.settings.clone());
        for kind in Kind::all() {
            leader
                .cluster
                .reset(kind, world.all(kind).filter_map(|object| Object::read(kind, object).ok()).collect());
            leader.seen.insert(kind, world.forgotten + world.history.len());
        }
        leader
    }

    /// Catches up with one kind.
    pub fn watch(&mut self, world: &World, kind: Kind) {
        self.watch_some(world, kind, usize::MAX);
    }

    /// Takes in the next few changes of one kind.
    pub fn watch_some(&mut self, world: &World, kind: Kind, mut count: usize) {
        let seen = self.seen.entry(kind).or_default();
        for (changed, object) in &world.history[*seen - world.forgotten..] {
            if *changed == kind {
                let Some(left) = count.checked_sub(1) else { return };
                self.cluster.apply(object.clone());
                count = left;
            }
            *seen += 1;
        }
    }

    /// Plans once.
    pub fn plan(&mut self, now: Timestamp) -> Vec<Write> {
        let changes = self.cluster.take_changes();
        let plan = self.planner.plan(&self.cluster, changes, now);
        for notice in plan.notices {
            self.events
                .insert((notice.key.name, notice.topic), format!("{}: {}", notice.reason, notice.message));
        }
        self.wake_at = plan.wake_at;
        plan.writes
    }

    /// Makes a write and takes in the answer, as the executor does. It says whether anything changed.
    pub fn send(&mut self, world: &mut World, write: &Write) -> bool {
        let refusal = (world.refused == Some(write.kind)).then_some("forbidden by the test");
        self.planner.note_refusal(write, refusal);
        let has_changed = refusal.is_none() && world.execute(write);
        match world.get(write.kind, &write.key.name).filter(|_| has_changed) {
            Some(object) => {
                self.cluster.apply(Object::read(write.kind, object).expect("it was readable when stored"))
            }
            None => self.cluster.touch(write),
        }
        self.written.extend(has_changed.then(|| (write.purpose, write.key.name.clone())));
        has_changed
    }

    /// Why a Pod or a domain waits.
    pub fn why(&self, name: &str) -> &str {
        self.events.get(&(name.to_owned(), Topic::Waiting)).map_or("", String::as_str)
    }
}
