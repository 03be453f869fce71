//! Node selectors and tolerations, as kube-scheduler reads them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, Taint, Toleration};

/// Terms are ORed, and an empty term matches nothing.
pub(crate) fn node_matches(selector: &NodeSelector, name: &str, labels: &BTreeMap<String, String>) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        let by_label =
            term.match_expressions.iter().flatten().map(|it| meets(it, labels.get(&it.key).map(|v| &**v)));
        let by_field = term.match_fields.iter().flatten().map(|it| meets(it, Some(name)));
        let mut results = by_label.chain(by_field).peekable();
        results.peek().is_some() && results.all(|is_met| is_met)
    })
}

fn meets(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = || value.is_some_and(|value| values.iter().any(|listed| listed == value));
    let numbers = || value?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
    match requirement.operator.as_str() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

pub(crate) fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    tolerations.iter().any(|toleration| {
        ["", &taint.effect].contains(&text(&toleration.effect))
            && ["", &taint.key].contains(&text(&toleration.key))
            && match text(&toleration.operator) {
                "Exists" => true,
                "" | "Equal" => text(&toleration.value) == text(&taint.value),
                _ => false,
            }
    })
}
