use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Until when the clique's segments may finish.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cliquet.dev", version = "v1alpha1", kind = "Drain")]
#[kube(doc = "Empties the clique whose id is its name. kubectl cliquet drain makes and deletes it.")]
#[kube(printcolumn = r#"{"name": "Deadline", "type": "string", "jsonPath": ".spec.deadline"}"#)]
#[kube(printcolumn = r#"{"name": "Ignores budgets", "type": "boolean", "jsonPath": ".spec.ignoresBudgets"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct DrainSpec {
    /// From then on, each segment moves once another clique has room for it.
    pub deadline: Time,
    /// Whether Pods are deleted whatever their PodDisruptionBudgets say.
    #[serde(default)]
    pub ignores_budgets: bool,
}
