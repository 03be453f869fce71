use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PlainCondition;

/// How many IMEX channels NVIDIA's driver has, unless it is loaded with another number.
pub const DEFAULT_CHANNEL_COUNT: u32 = 2048;

/// Empty: a FabricNode only reports.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cliquet.dev", version = "v1alpha1", kind = "FabricNode", status = "FabricNodeStatus")]
#[kube(doc = "One node's place on the NVLink fabric. Only that node's plugin writes it.")]
#[kube(printcolumn = r#"{"name": "Clique", "type": "string", "jsonPath": ".status.clique"}"#)]
#[kube(printcolumn = r#"{"name": "Fabric", "type": "string", "jsonPath": ".status.fabric.state"}"#)]
#[kube(printcolumn = r#"{"name": "IMEX", "type": "string", "jsonPath": ".status.imex.state"}"#)]
#[kube(
    printcolumn = r#"{"name": "Driver", "type": "string", "jsonPath": ".status.driver.version", "priority": 1}"#
)]
#[kube(
    printcolumn = r#"{"name": "Address", "type": "string", "jsonPath": ".status.address", "priority": 1}"#
)]
#[kube(
    printcolumn = r#"{"name": "Problem", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].message"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct FabricNodeSpec {}

/// What a node's plugin sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FabricNodeStatus {
    /// The clique, from NVML. It is kept while the fabric is unwell, and empty if there never was one.
    pub clique: String,
    /// The health of the fabric.
    pub fabric: FabricHealth,
    /// What is installed on the node.
    pub driver: DriverFacts,
    /// `Ready`, if the node can serve a domain, and `FabricHealthy`.
    pub conditions: Vec<PlainCondition>,
    /// The address of the daemon, or empty if it has not been heard from.
    pub address: String,
    /// The daemon's public key, in PEM, for domains that use mutual TLS.
    pub public_key: String,
    /// What IMEX does.
    pub imex: ImexStatus,
    /// The uids of the domains that have a claim prepared here although the ledger does not list this node.
    pub unlisted: Vec<String>,
    /// The channels from 1 up that prepared claims have, by their domain's uid. A lost ledger is rebuilt with them.
    pub channels: BTreeMap<String, u32>,
    /// The `leaving` tokens of the ledger that this node has seen, with nothing prepared.
    pub released: Vec<String>,
    /// Why the plugin can prepare no claim, or empty.
    pub prepare_error: String,
    /// Why any container on the node could take a channel, and how to end that. Until then it takes no further domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel_leak: Option<String>,
    /// The uids of the prepared claims whose record cannot be read.
    pub damaged: Vec<String>,
    /// Present while the node has claims that NVIDIA's driver prepared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<InheritedDomain>,
    /// When a Prepare that had failed last became possible, so that its Pod can be woken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unblocked_at: Option<MicroTime>,
}

impl FabricNodeStatus {
    /// Whether the plugin hears from the daemon.
    pub fn has_daemon(&self) -> bool {
        !self.address.is_empty()
    }
}

/// What is installed on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DriverFacts {
    /// The version of NVIDIA's driver, or empty while NVML cannot be read.
    pub version: String,
    /// How many IMEX channels it has, if it says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel_count: Option<u32>,
    /// What containerd's config sets `enable_cdi` to, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub containerd_cdi: Option<bool>,
}

impl DriverFacts {
    /// Whether this runtime, as a Node names it, would start a container without its channel and say nothing.
    pub fn lacks_cdi(&self, runtime: &str) -> bool {
        let version = runtime.strip_prefix("containerd://");
        version.is_some_and(|version| !self.containerd_cdi.unwrap_or(!version.starts_with("1.")))
    }
}

/// A domain that NVIDIA's daemon serves on this node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InheritedDomain {
    /// The ComputeDomain's uid.
    pub uid: String,
    /// Whether a channel is still prepared, and not only the daemon's own claim.
    pub in_use: bool,
}

/// The health of a node's fabric.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FabricHealth {
    /// The state.
    pub state: FabricState,
    /// Why it is not Healthy, or in what a Healthy one is degraded.
    pub reason: String,
}

/// The state of a node's fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FabricState {
    /// Every GPU has registered in one clique.
    Healthy,
    /// A GPU has yet to register.
    Registering,
    /// A GPU failed to register or is unwell.
    Unhealthy,
    /// The GPUs are in different cliques.
    Mixed,
    /// The GPUs have left the clique in which claims are still prepared.
    Changed,
    /// The node has no multi-node NVLink.
    Absent,
    /// NVML cannot be loaded, does not answer or sees no GPU.
    #[default]
    Unknown,
}

/// What a node's IMEX does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ImexStatus {
    /// The state.
    pub state: ImexState,
    /// Why it is in that state. If it is Ready: why its peers are not known.
    pub reason: String,
    /// The uid of the domain that it runs for, `shared` under channel isolation, or empty.
    pub domain: String,
    /// Whether it is the host's own service, whose peers are not known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub host_managed: bool,
    /// Its slot in that domain.
    pub slot: u32,
    /// The other members of that domain that it is connected to.
    pub connected: Vec<String>,
    /// Those that it is not.
    pub unreachable: Vec<String>,
    /// When it last started or ended for that domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<MicroTime>,
}

impl ImexStatus {
    /// Why it is not known whom a ready IMEX is connected with.
    pub fn peer_doubt(&self) -> Option<&str> {
        (self.state == ImexState::Ready && !self.reason.is_empty()).then_some(&self.reason)
    }
}

/// The state of a node's IMEX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ImexState {
    /// It does not run, and could.
    Idle,
    /// It is starting.
    Starting,
    /// It serves its domain.
    Ready,
    /// It cannot run, has exited, or is unwell.
    Failed,
    /// The plugin does not reach the daemon, or the control tool gives no answer.
    #[default]
    Unknown,
}
