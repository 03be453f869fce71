use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the only Fleet.
pub const FLEET: &str = "cliquet";

/// It names no node, rack or namespace, and says nothing of what runs.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cliquet.dev", version = "v1alpha1", kind = "Fleet")]
#[kube(doc = "What every user may know of the racks. The allocator keeps it, and kubectl cliquet reads it.")]
#[serde(rename_all = "camelCase")]
pub struct FleetSpec {
    /// The allocator's flags that bear on whether a workload can fit.
    pub flags: Vec<String>,
    /// The racks, with those that are alike in one entry.
    pub racks: Vec<RackShape>,
}

/// Racks that are alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RackShape {
    /// How many they are.
    pub count: u32,
    /// How many nodes each has.
    pub nodes: u32,
    /// The most of each resource that one of those nodes offers.
    pub allocatable: BTreeMap<String, String>,
}
