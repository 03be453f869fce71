//! A Pod template with the index that still claims from a hand-written ComputeDomain. Its Pods would never start.

use cliquet_api::intent::excerpt;
use cliquet_api::names::POD_CLAIM;
use cliquet_api::names::annotation::INDEX;
use cliquet_api::workloads::templates::describe;
use serde_json::Value;

use crate::Policy;

/// The claim templates that a workload's annotated Pods name beside ours.
pub fn other_templates(object: &Value, policy: &Policy) -> Vec<String> {
    let templates = policy.workloads.kind_of(object).into_iter().flat_map(|kind| kind.templates(object));
    let annotated = templates.filter(|it| matches!(it.intent(object), Ok(Some(_))));
    let claims = annotated.filter_map(|it| it.read(object).ok()?.spec?.resource_claims).flatten();
    claims
        .filter(|claim| claim.name != POD_CLAIM)
        .filter_map(|claim| claim.resource_claim_template_name)
        .collect()
}

/// For one of those that is a ComputeDomain's.
pub fn warning(object: &Value, template: &str) -> String {
    let (subject, template) = (describe(object), excerpt(template));
    format!(
        "{subject}: its Pods have both {INDEX} and a channel from the template {template}, and will not start; remove one"
    )
}
