//! A cluster in memory, with the real webhook and planner, and a clock that tests turn.

mod environment;
mod leader;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_api::names::label;
use cliquet_api::resources::CliqueSpec;
use cliquet_planner::Settings;
use cliquet_planner::model::{Key, Kind, Object};
use jiff::Timestamp;
pub use leader::Leader;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::build::{Json, clique_id, node, node_name, object, rack_of};
use crate::controllers::pods_of;
use crate::light_node::LightNode;

/// The namespace of everything.
pub const NAMESPACE: &str = "test";
/// On a Pod: it stays while terminating, until this annotation is removed.
pub const LINGER: &str = "lab.test/linger";
/// On a Pod: the scheduler refuses it, with the value `silently` without a word.
pub const UNSCHEDULABLE: &str = "lab.test/unschedulable";

/// The API objects, and the nodes, scheduler and garbage collector that react to them.
pub struct World {
    objects: BTreeMap<(Kind, Key), Value>,
    version: u64,
    /// The changes from number `forgotten` on, for the leaders' watches.
    history: Vec<(Kind, Object)>,
    forgotten: usize,
    /// The objects that the environment has yet to react to.
    pub todo: BTreeSet<(Kind, Key)>,
    /// The nodes, by name.
    pub nodes: BTreeMap<String, LightNode>,
    /// The Pods that are bound and wait for their node to admit them.
    unprepared: BTreeSet<Key>,
    /// The Pods that have started, in order. Readers may drain it.
    pub started: Vec<String>,
    /// A kind whose writes the API server refuses.
    pub refused: Option<Kind>,
    /// The time.
    pub now: Timestamp,
    /// How a newly elected allocator is set up.
    pub settings: Settings,
    /// The allocator that [`World::settle`] runs.
    pub leader: Leader,
}

/// The key of an object in [`NAMESPACE`], or of a cluster-wide one.
pub fn key(kind: Kind, name: &str) -> Key {
    let is_global = matches!(
        kind,
        Kind::Node
            | Kind::FabricNode
            | Kind::Clique
            | Kind::ResourceSlice
            | Kind::PersistentVolume
            | Kind::StorageClass
            | Kind::DeviceClass
    );
    Key::new(if is_global { "" } else { NAMESPACE }, name)
}

impl World {
    /// A settled cluster with racks of these sizes.
    pub fn new(racks: &[usize]) -> Self {
        Self::with_settings(racks, Settings::default())
    }

    /// The same, with an allocator that is set up differently.
    pub fn with_settings(racks: &[usize], settings: Settings) -> Self {
        let (objects, history, todo, nodes, unprepared, started) = Default::default();
        let (now, leader) = (Timestamp::constant(1_800_000_000, 0), Leader::new(settings.clone()));
        let mut world = Self {
            objects,
            version: 0,
            history,
            forgotten: 0,
            todo,
            nodes,
            unprepared,
            started,
            refused: None,
            now,
            settings,
            leader,
        };
        for (rack, size) in (1..).zip(racks) {
            (1..=*size).for_each(|number| world.add_node(&node_name(rack, number)));
        }
        world.settle();
        world
    }

    /// Adds a healthy node to the rack in its name.
    pub fn add_node(&mut self, name: &str) {
        let mut light = LightNode::new(&clique_id(rack_of(name)), &format!("address-of-{name}"));
        self.create(node(name));
        self.create(
            object("cliquet.dev/v1alpha1", "FabricNode", name).with(json!({"status": light.status()})),
        );
        self.nodes.insert(name.to_owned(), light);
    }

    /// Creates a workload and all its Pods.
    pub fn submit(&mut self, workload: Value) {
        let pods = pods_of(&workload);
        self.create(workload);
        pods.into_iter().for_each(|pod| self.create(pod));
    }

    /// Runs the allocator and the environment until neither has anything to do at this time.
    pub fn settle(&mut self) {
        let mut leader = std::mem::take(&mut self.leader);
        for round in 0.. {
            assert!(round < 200, "the cluster does not settle");
            while let Some((kind, key)) = self.todo.pop_first() {
                self.react(kind, &key);
            }
            Kind::all(Default::default()).for_each(|kind| leader.watch(self, kind));
            let writes = leader.plan(self.now);
            if !writes.iter().fold(false, |has_written, write| leader.send(self, write) | has_written) {
                break;
            }
        }
        self.leader = leader;
    }

    /// Lets time pass, settling whenever the allocator asks to be woken.
    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        loop {
            self.settle();
            if self.now == end {
                return;
            }
            self.now = self.leader.wake_at.map_or(end, |wake| wake.min(end));
        }
    }

    /// Frees the memory of changes that the one leader has seen.
    pub fn forget_history(&mut self) {
        self.forgotten += self.history.drain(..).count();
    }

    /// The node of each running Pod whose name starts with this prefix, by the Pod's name.
    pub fn running(&self, prefix: &str) -> BTreeMap<String, String> {
        let pods = self
            .all(Kind::Pod)
            .filter(|pod| pod.name().starts_with(prefix) && pod["status"]["phase"] == "Running");
        pods.map(|pod| (pod.name().to_owned(), pod["spec"]["nodeName"].text().to_owned())).collect()
    }

    /// The nodes of the running Pods of each domain.
    pub fn groups(&self) -> BTreeMap<String, Vec<String>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for pod in self.all(Kind::Pod).filter(|pod| pod["status"]["phase"] == "Running") {
            let Some(domain) = pod["metadata"]["labels"][label::DOMAIN].as_str() else { continue };
            groups.entry(domain.to_owned()).or_default().push(pod["spec"]["nodeName"].text().to_owned());
        }
        groups
    }

    /// A clique's ledger.
    pub fn ledger(&self, clique: &str) -> CliqueSpec {
        self.get(Kind::Clique, clique)
            .and_then(|it| CliqueSpec::deserialize(&it["spec"]).ok())
            .unwrap_or_default()
    }

    /// The nodes that the ledgers give to domains of this name, or with an empty one to any.
    pub fn held(&self, domain: &str) -> Vec<String> {
        let entries = self.all(Kind::Clique).flat_map(|ledger| self.ledger(ledger.name()).domains);
        let named = entries.filter(|entry| domain.is_empty() || entry.name == domain);
        named
            .flat_map(|entry| entry.members)
            .filter(|it| it.leaving.is_none())
            .map(|member| member.node)
            .collect()
    }

    /// The nodes with a taint.
    pub fn tainted(&self) -> Vec<&str> {
        self.all(Kind::Node)
            .filter(|node| !node["spec"]["taints"].items().is_empty())
            .map(Json::name)
            .collect()
    }
}
