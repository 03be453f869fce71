use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The whole choice of nodes for a gang of several segments.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cliquet.dev", version = "v1alpha1", kind = "Gang")]
#[kube(doc = "Where the segments of one job go, and whether that is final. Only the allocator writes it.")]
#[kube(printcolumn = r#"{"name": "Namespace", "type": "string", "jsonPath": ".spec.namespace"}"#)]
#[kube(printcolumn = r#"{"name": "Workload", "type": "string", "jsonPath": ".spec.workload"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".spec.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct GangSpec {
    /// The namespace of its Pods and ComputeDomains.
    pub namespace: String,
    /// Its workload's kind and name, for people.
    #[serde(default)]
    pub workload: String,
    /// How far its reservation is.
    pub phase: GangPhase,
    /// In the order of their numbers.
    pub segments: Vec<GangSegment>,
}

/// Reserving: its nodes are being entered in the ledgers. Committed: all were, and its Pods may go. Aborted: they may not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "a description on each would not make a structural schema")]
pub enum GangPhase {
    Reserving,
    Committed,
    #[default]
    Aborted,
}

/// One domain of a gang.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GangSegment {
    /// The name of its ComputeDomain.
    pub domain: String,
    /// The clique that was chosen for it.
    pub clique: String,
    /// The nodes that were, be they free or still a victim's.
    pub nodes: Vec<String>,
}

/// One attempt to reserve a gang's nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GangAttempt {
    /// The name of the Gang.
    pub gang: String,
    /// Its resourceVersion while it was Reserving.
    pub version: String,
}
