use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use super::labels::Selector;

#[derive(Debug, PartialEq)]
pub(crate) struct Budget {
    pub name: String,
    pub selector: Selector,
    pub allowed: usize,
    /// What it would allow if all its Pods were ready.
    pub most: usize,
    /// Whether a Pod that is not ready may be evicted without counting.
    pub lets_unready_go: bool,
}

impl Budget {
    pub(super) fn read(budget: PodDisruptionBudget) -> Option<Self> {
        let (spec, status) = (budget.spec?, budget.status.unwrap_or_default());
        let count = |number: i32| number.try_into().unwrap_or(0);
        Some(Self {
            name: budget.metadata.name?,
            selector: Selector::read(spec.selector?)?,
            allowed: count(status.disruptions_allowed),
            most: count(status.expected_pods.saturating_sub(status.desired_healthy)),
            lets_unready_go: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
                || (1..=status.current_healthy).contains(&status.desired_healthy),
        })
    }
}
