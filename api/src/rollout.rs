//! Rolling updates that a full rack would stop for good.

use serde_json::Value;

use crate::workloads::WorkloadKind;

/// What lets a Deployment roll within the nodes that it has.
pub const SURGE_CURE: &str = "set spec.strategy.rollingUpdate.maxUnavailable to 1";

/// Whether a rolling update ends no Pod before a further one is ready.
pub fn needs_surge(kind: &WorkloadKind, object: &Value) -> bool {
    let (spec, rolling) = (&object["spec"], &object["spec"]["strategy"]["rollingUpdate"]);
    let hundredths = |field: &str| match &rolling[field] {
        Value::Number(count) => count.as_u64().unwrap_or(0).saturating_mul(100),
        share => {
            let percent =
                share.as_str().and_then(|it| it.trim_end_matches('%').parse().ok()).unwrap_or(25_u64);
            percent.saturating_mul(spec["replicas"].as_u64().unwrap_or(1))
        }
    };
    // The one is rounded down and the other up.
    (kind.group, kind.name) == ("apps", "Deployment")
        && spec["strategy"]["type"] != "Recreate"
        && hundredths("maxUnavailable") < 100
        && hundredths("maxSurge") > 0
}

/// What lets a workload of this kind move to another domain within the nodes that it has.
pub fn cure_for_new_domain(kind: &str) -> &'static str {
    match kind {
        "Deployment" => "set spec.strategy to {type: Recreate, rollingUpdate: null}",
        _ => "delete the old Pods together",
    }
}
