use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A set of Pods whose GPUs may share memory over NVLink.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "resource.nvidia.com", version = "v1beta1", kind = "ComputeDomain", namespaced)]
#[kube(status = "ComputeDomainStatus", doc = "A set of Pods whose GPUs may share memory over NVLink.")]
#[kube(printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.status"}"#)]
#[kube(
    printcolumn = r#"{"name": "Placed", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Placed')].status"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Connected", "type": "string", "jsonPath": ".status.conditions[?(@.type=='PeersConnected')].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Clique", "type": "string", "jsonPath": ".status.nodes[0].cliqueID"}"#)]
#[kube(printcolumn = r#"{"name": "Detail", "type": "string", "jsonPath": ".status.conditions[0].message"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[x_kube(validation = Rule::new("self == oldSelf").message("the spec of a ComputeDomain cannot be changed"))]
#[serde(rename_all = "camelCase")]
pub struct ComputeDomainSpec {
    /// The domain is Ready only once this many nodes have joined.
    #[serde(default)]
    pub num_nodes: u32,
    /// How Pods claim the domain's channel.
    pub channel: ChannelSpec,
}

/// How Pods claim a domain's channel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChannelSpec {
    /// The ResourceClaimTemplate to create in the domain's namespace.
    pub resource_claim_template: TemplateName,
    /// Whether a container gets one channel or all of them.
    #[serde(default)]
    pub allocation_mode: AllocationMode,
}

/// Names a ResourceClaimTemplate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateName {
    /// The template's name.
    pub name: String,
}

/// Which channels a container gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AllocationMode {
    /// The domain's own.
    #[default]
    Single,
    /// Every channel of the node.
    All,
}

/// Whether IMEX serves a domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Readiness {
    /// It does.
    Ready,
    /// It does not.
    #[default]
    NotReady,
}

/// A domain's nodes and their state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct ComputeDomainStatus {
    /// Ready when IMEX is ready on every node, and there are at least `numNodes` of them.
    #[serde(default)]
    pub status: Readiness,
    /// The nodes that the domain holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub nodes: Vec<DomainNode>,
    /// `Ready`, which gives the reason for `status`, then `Placed`, `IMEXReady` and `PeersConnected`.
    /// NVIDIA's CRD drops this field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,
}

/// One node of a domain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DomainNode {
    /// The node's name.
    pub name: String,
    /// The address of its IMEX daemon.
    #[serde(rename = "ipAddress")]
    pub ip_address: String,
    /// Its clique, or empty off the fabric.
    #[serde(rename = "cliqueID")]
    pub clique_id: String,
    /// Its slot, unique within the clique, or -1 off the fabric.
    #[serde(default)]
    pub index: i32,
    /// Whether its IMEX is ready for this domain.
    #[serde(default)]
    pub status: Readiness,
}
