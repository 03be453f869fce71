use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use super::labels::Selector;

#[derive(Debug, PartialEq)]
pub(crate) struct Budget {
    pub selector: Selector,
    pub allowed: usize,
}

impl Budget {
    pub(super) fn read(budget: PodDisruptionBudget) -> Option<Self> {
        let allowed =
            budget.status.and_then(|status| status.disruptions_allowed.try_into().ok()).unwrap_or(0);
        Some(Self { selector: Selector::read(budget.spec?.selector?)?, allowed })
    }
}
