//! To the requests by which gangs ask an autoscaler for nodes.

use cliquet_api::names::label;
use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use serde_json::{Value, json};

use super::patches::{create, owned_by};
use super::{Purpose, Write};
use crate::model::{ClaimSource, Domain, Key, Kind, PodRequirements, ProvisioningRequest};

pub(crate) fn request(key: &Key, domain: &Domain, class: &str, counts: &[usize]) -> Write {
    let metadata = json!({"labels": {label::DOMAIN: domain.meta.key.name}, "ownerReferences": owned_by(Kind::ComputeDomain, &domain.meta)});
    let set = |(number, count)| json!({"podTemplateRef": {"name": format!("{}-{number}", key.name)}, "count": count});
    let spec = json!({"provisioningClassName": class, "podSets": Vec::from_iter(counts.iter().enumerate().map(set))});
    create(Purpose::RequestNodes, Kind::ProvisioningRequest, key, metadata, ("spec", spec))
}

/// A Pod that asks as much of a node as this one, and goes on none of these hosts. It never runs.
pub(crate) fn template(
    key: &Key,
    request: &ProvisioningRequest,
    pod: &PodRequirements,
    hosts: &[&str],
) -> Write {
    let metadata = json!({"labels": {label::DOMAIN: request.domain.name}, "ownerReferences": owned_by(Kind::ProvisioningRequest, &request.meta)});
    let mut terms = pod
        .node_affinity
        .as_ref()
        .map_or_else(|| vec![Default::default()], |it| it.node_selector_terms.clone());
    for term in &mut terms {
        term.match_expressions.get_or_insert_default().push(NodeSelectorRequirement {
            key: label::HOSTNAME.to_owned(),
            operator: if hosts.is_empty() { "Exists" } else { "NotIn" }.to_owned(),
            values: Some(hosts.iter().map(|host| (*host).to_owned()).collect()),
        });
    }
    let claims = pod.claims.iter().filter_map(|(name, source)| match source {
        ClaimSource::Template(template, _) => {
            Some(json!({"name": name, "resourceClaimTemplateName": template}))
        }
        ClaimSource::Named(_) | ClaimSource::Like(_) => None,
    });
    let amounts = pod.demand.quantities();
    let spec = json!({
        "containers": [{"name": "main", "image": "none", "resources": {"requests": amounts, "limits": amounts}}],
        "nodeSelector": pod.node_selector,
        "tolerations": pod.tolerations,
        "resourceClaims": Value::from_iter(claims),
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
    });
    create(Purpose::DescribePods, Kind::PodTemplate, key, metadata, ("template", json!({"spec": spec})))
}
