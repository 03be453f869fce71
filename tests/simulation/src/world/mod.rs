//! A cluster in memory, with the real webhook and planner, and a clock that tests turn.

mod claims;
mod cluster;
mod environment;
mod leader;
mod nvidia;
mod store;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use cliquet_api::names::label;
use cliquet_planner::Settings;
use cliquet_planner::model::Kind;
pub use cluster::{Cluster, LINGER, NAMESPACE, UNSCHEDULABLE, key};
pub use leader::Leader;
use serde_json::{Value, json};

use crate::build::{Json, clique_id, node, node_name, object, rack_of};
use crate::controllers::pods_of;
use crate::light_node::LightNode;

/// A cluster with one allocator.
pub struct World {
    cluster: Cluster,
    /// The one that [`World::settle`] runs.
    pub leader: Leader,
}

impl Deref for World {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl World {
    /// A settled cluster with racks of these sizes.
    pub fn new(racks: &[usize]) -> Self {
        Self::with_settings(racks, Settings::default())
    }

    /// The same, with an allocator that is set up differently.
    pub fn with_settings(racks: &[usize], settings: Settings) -> Self {
        let mut world = Self { leader: Leader::new(settings.clone()), cluster: Cluster::new(settings) };
        for (rack, size) in (1..).zip(racks) {
            (1..=*size).for_each(|number| world.add_node(&node_name(rack, number)));
        }
        world.settle();
        world
    }

    /// Adds a healthy node to the rack in its name.
    pub fn add_node(&mut self, name: &str) {
        self.create(node(name));
        if self.has_nvidias_driver() { self.start_nvidia_plugin(name) } else { self.start_our_plugin(name) }
    }

    /// Gives a node its FabricNode, and a model of what writes that.
    pub fn start_our_plugin(&mut self, name: &str) {
        let mut light = LightNode::new(&clique_id(rack_of(name)), &format!("address-of-{name}"));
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

    /// Deletes a workload, and leaves its Pods.
    pub fn delete_workload(&mut self, workload: &Value) {
        let kind = Kind::Workload(self.settings.workloads.kind_of(workload).expect("it is a workload"));
        self.delete(kind, workload.name());
    }

    /// Runs the allocator and the environment until neither has anything to do at this time.
    pub fn settle(&mut self) {
        let mut leader = std::mem::take(&mut self.leader);
        for round in 0.. {
            assert!(round < 200, "the cluster does not settle: {:?}", leader.written.last_chunk::<12>());
            while let Some((kind, key)) = self.todo.pop_first() {
                self.react(kind, &key);
            }
            leader.catch_up(self);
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
        self.cluster
            .history
            .values_mut()
            .for_each(|(forgotten, changes)| *forgotten += changes.drain(..).count());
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
