use std::collections::{BTreeMap, BTreeSet};

use cliquet_planner::Settings;
use cliquet_planner::model::{Key, Kind, Object};
use jiff::Timestamp;
use serde_json::Value;

use crate::light_node::LightNode;

/// The namespace of everything.
pub const NAMESPACE: &str = "test";
/// On a Pod: it stays while terminating, until this annotation is removed.
pub const LINGER: &str = "lab.test/linger";
/// On a Pod: the scheduler refuses it, with the value `silently` without a word.
pub const UNSCHEDULABLE: &str = "lab.test/unschedulable";

/// The API objects, and the nodes, scheduler and garbage collector that react to them.
#[derive(Default)]
pub struct Cluster {
    pub(super) objects: BTreeMap<(Kind, Key), Value>,
    pub(super) version: u64,
    /// For the leaders' watches, by kind: how many changes are forgotten, and those since.
    pub(super) history: BTreeMap<Kind, (usize, Vec<Object>)>,
    /// The objects that the environment has yet to react to.
    pub todo: BTreeSet<(Kind, Key)>,
    /// The nodes, by name.
    pub nodes: BTreeMap<String, LightNode>,
    /// The Pods that are bound and wait for their node to admit them.
    pub(super) unprepared: BTreeSet<Key>,
    /// The Pods that have started, in order. Readers may drain it.
    pub started: Vec<String>,
    /// Whether claims are made from their templates. Otherwise a test makes each, with its Pod's name.
    pub makes_claims: bool,
    /// Whether the namespace has opted in for its hand-written domains.
    pub places_claims: bool,
    /// By node, the uids of the Pod and the domain for which NVIDIA's plugin has prepared the channel.
    pub(super) nvidia_channels: BTreeMap<String, (String, String)>,
    /// A kind whose writes the API server refuses.
    pub refused: Option<Kind>,
    /// The time.
    pub now: Timestamp,
    /// How a newly elected allocator is set up.
    pub settings: Settings,
}

impl Cluster {
    /// Those that have ever had an object.
    pub fn kinds(&self) -> Vec<Kind> {
        self.history.keys().copied().collect()
    }

    /// One with no objects.
    pub fn new(settings: Settings) -> Self {
        let mut cluster = Self { now: Timestamp::constant(1_800_000_000, 0), settings, ..Self::default() };
        cluster.has_nvidias_driver().then(|| cluster.turn_nvidia_on());
        cluster
    }
}

/// The key of an object in [`NAMESPACE`], or of a cluster-wide one.
pub fn key(kind: Kind, name: &str) -> Key {
    let is_global = matches!(
        kind,
        Kind::Node
            | Kind::FabricNode
            | Kind::Clique
            | Kind::Gang
            | Kind::Move
            | Kind::Drain
            | Kind::ResourceSlice
            | Kind::ChannelSlice
            | Kind::PersistentVolume
            | Kind::StorageClass
            | Kind::DeviceClass
            | Kind::DeviceTaintRule(_)
    );
    Key::new(if is_global { "" } else { NAMESPACE }, name)
}
