use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a segment goes, and how far it is.
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cliquet.dev", version = "v1alpha1", kind = "Move")]
#[kube(doc = "A segment on its way to another clique. Only the allocator writes it.")]
#[kube(printcolumn = r#"{"name": "Namespace", "type": "string", "jsonPath": ".spec.namespace"}"#)]
#[kube(printcolumn = r#"{"name": "Domain", "type": "string", "jsonPath": ".spec.domain"}"#)]
#[kube(printcolumn = r#"{"name": "Cause", "type": "string", "jsonPath": ".spec.cause"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".spec.phase"}"#)]
#[kube(printcolumn = r#"{"name": "To", "type": "string", "jsonPath": ".spec.to"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct MoveSpec {
    /// The namespace of its Pods.
    pub namespace: String,
    /// The name of its ComputeDomain.
    pub domain: String,
    /// That one's uid.
    pub domain_uid: String,
    /// Why it moves.
    pub cause: MoveCause,
    /// How far it is.
    pub phase: MovePhase,
    /// The clique that it leaves.
    pub from: String,
    /// The clique that it goes to.
    pub to: String,
    /// Its nodes there.
    pub nodes: Vec<String>,
    /// Whether a drain has let it past its PodDisruptionBudgets.
    #[serde(default)]
    pub ignores_budgets: bool,
}

/// Fault: its clique lacks a node. Drain: that is being emptied. NeverWhole: it lost its room there before all its Pods had come. Repack: a larger gang needs its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "a description on each would not make a structural schema")]
pub enum MoveCause {
    Fault,
    Drain,
    NeverWhole,
    Repack,
}

/// Reserving: its new nodes are being cleared. Evicting: its Pods are, and there is no way back. Arriving: their replacements may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "a description on each would not make a structural schema")]
pub enum MovePhase {
    Reserving,
    Evicting,
    Arriving,
}
