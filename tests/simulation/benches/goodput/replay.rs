//! One gang through one shuffle of the trace, with the real planner.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_api::names::annotation;
use cliquet_planner::model::Kind;
use cliquet_planner::writes::Purpose;
use cliquet_simulation::build::*;
use cliquet_simulation::controllers::pods_of;
use cliquet_simulation::world::World;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::trace::Change;

pub const RACK: usize = 18;
/// From when all Pods run again until the job is as far as it was.
pub const RESTART: Duration = Duration::from_secs(10 * 60);
/// After which Kubernetes itself evicts the Pods of a node that is not ready.
const TOLERATION: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy)]
pub struct Case {
    pub racks: usize,
    pub nodes: usize,
    pub policy: &'static str,
    pub spares: usize,
}

#[derive(Default)]
pub struct Outcome {
    pub whole: f64,
    pub moves: f64,
    /// Pods of lower priority.
    pub evicted: f64,
    /// Healthy nodes with no Pod, on average.
    pub idle: f64,
}

struct Replay {
    world: World,
    pods: Vec<Value>,
    /// For each node that is down: how many faults it has, and since when.
    down: BTreeMap<String, (usize, Timestamp)>,
    outcome: Outcome,
}

/// The nodes that do not fill a rack are left out.
pub fn replay(case: Case, trace: &[Change], nodes: usize, seed: u64) -> Outcome {
    let mut places = Vec::from_iter(0..nodes);
    fastrand::Rng::with_seed(seed).shuffle(&mut places);
    let mut it = Replay::start(case, nodes / RACK);
    let (start, length) = (it.world.now, trace.iter().map(|it| it.at).max().unwrap_or_default());
    let mut changes = trace.iter().filter(|it| places[it.node] < nodes / RACK * RACK).peekable();
    let mut useful_from = Some(start);
    while it.world.now < start + length {
        while let Some(change) = changes.next_if(|change| start + change.at <= it.world.now) {
            it.apply(
                node_name(places[change.node] / RACK + 1, places[change.node] % RACK + 1),
                change.is_end,
            );
        }
        let (has_restarted, now) = (it.settle(), it.world.now);
        let evictions = it.down.values().map(|(_, since)| *since + TOLERATION).filter(|time| *time > now);
        let times = evictions.chain(it.world.leader.wake_at).chain(changes.peek().map(|it| start + it.at));
        let next = times.fold(start + length, Timestamp::min);
        useful_from = it.is_whole().then(|| useful_from.filter(|_| !has_restarted).unwrap_or(now + RESTART));
        let share = |from: Timestamp| next.duration_since(from).as_secs_f64().max(0.0) / length.as_secs_f64();
        it.outcome.whole += useful_from.map_or(0.0, |from| share(from.max(now)));
        it.outcome.idle += it.idle_nodes().len() as f64 * share(now);
        it.world.now = next;
    }
    it.outcome
}

impl Replay {
    fn start(case: Case, racks: usize) -> Self {
        let template = indexed(0, 4)
            .annotated(annotation::SEGMENT_SIZE, case.nodes)
            .annotated(annotation::RECOVERY, case.policy)
            .annotated(annotation::SPARES, case.spares)
            .with(json!({"spec": {"priority": 1000}}));
        let (workload, mut world) =
            (job("g", case.racks * case.nodes, &template), World::new(&vec![RACK; racks]));
        world.submit(workload.clone());
        world.wait(Duration::from_secs(5));
        let mut it =
            Self { world, pods: pods_of(&workload), down: BTreeMap::new(), outcome: Outcome::default() };
        it.settle();
        assert!(it.is_whole(), "the fleet is too small for {} racks", case.racks);
        it
    }

    fn apply(&mut self, node: String, is_end: bool) {
        let (count, _) = self.down.entry(node.clone()).or_insert((0, self.world.now));
        *count = if is_end { *count - 1 } else { *count + 1 };
        self.world.patch(Kind::Node, &node, node_conditions(*count == 0, &[]));
        self.down.retain(|_, (count, _)| *count > 0);
    }

    /// Runs the planner and the controllers until none has anything to do now. It returns whether a Pod of the gang has started.
    fn settle(&mut self) -> bool {
        let is_overdue = |pod: &&Value| {
            self.down
                .get(pod["spec"]["nodeName"].text())
                .is_some_and(|(_, since)| *since + TOLERATION <= self.world.now)
        };
        let overdue =
            Vec::from_iter(self.world.all(Kind::Pod).filter(is_overdue).map(|pod| pod.name().to_owned()));
        overdue.iter().for_each(|pod| self.world.delete(Kind::Pod, pod));
        loop {
            self.world.settle();
            let mut new = Vec::from_iter(
                self.pods.iter().filter(|it| self.world.get(Kind::Pod, it.name()).is_none()).cloned(),
            );
            if new.is_empty() {
                let is_open = |node: &&str| {
                    self.world.get(Kind::Node, node).is_some_and(|it| it["spec"]["taints"].items().is_empty())
                };
                let filler = |node: &str| {
                    pod(&format!("low-{node}"), &plain(4)).with(json!({"spec": {"nodeName": node}}))
                };
                new.extend(self.idle_nodes().into_iter().filter(is_open).map(filler));
            }
            if new.is_empty() {
                break;
            }
            new.into_iter().for_each(|pod| self.world.create(pod));
        }
        for (purpose, name) in std::mem::take(&mut self.world.leader.written) {
            self.outcome.moves += f64::from(purpose == Purpose::CommitMove);
            self.outcome.evicted += f64::from(purpose == Purpose::EvictPod && name.starts_with("low-"));
        }
        self.world.forget_history();
        std::mem::take(&mut self.world.started).iter().any(|pod| pod.starts_with("g-"))
    }

    fn idle_nodes(&self) -> Vec<&str> {
        let busy = BTreeSet::from_iter(self.world.all(Kind::Pod).map(|pod| pod["spec"]["nodeName"].text()));
        self.world
            .nodes
            .keys()
            .filter(|node| !self.down.contains_key(*node))
            .map(String::as_str)
            .filter(|node| !busy.contains(node))
            .collect()
    }

    fn is_whole(&self) -> bool {
        let runs = |pod: &&Value| {
            pod["status"]["phase"] == "Running" && !self.down.contains_key(pod["spec"]["nodeName"].text())
        };
        self.world.all(Kind::Pod).filter(|pod| pod.name().starts_with("g-")).filter(runs).count()
            == self.pods.len()
    }
}
