//! The planned Pods of a hand-written ComputeDomain.

use std::collections::HashMap;

use cliquet_api::containers::{all_containers, requests_gpu};
use cliquet_api::domain::short_hash;
use cliquet_api::intent::excerpt;
use cliquet_api::names::{POD_CLAIM, annotation, label};
use cliquet_api::workloads::templates::describe;
use cliquet_api::workloads::{Position, Registry};
use cliquet_planner::model::Key;
use cliquet_planner::snapshot::Snapshot;
use k8s_openapi::api::core::v1::{Pod, PodAffinityTerm, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use serde_json::{Value, json};

const CIRCLE: &str = "plan.cliquet.dev/circle";

pub fn has_clique_affinity(spec: &PodSpec) -> bool {
    let together = spec.affinity.iter().flat_map(|it| &it.pod_affinity);
    let mut terms = together.flat_map(|it| &it.required_during_scheduling_ignored_during_execution).flatten();
    terms.any(|term| term.topology_key == label::CLIQUE)
}

/// That of a Pod without the index, unless it is a launcher.
pub fn claimed_domain(spec: &PodSpec, namespace: &str, cluster: &Snapshot) -> Option<Key> {
    let claims = spec.resource_claims.as_deref()?;
    (all_containers(spec).any(requests_gpu) || claims.len() > 1 || has_clique_affinity(spec)).then_some(())?;
    let mut templates = claims.iter().filter_map(|it| it.resource_claim_template_name.as_ref());
    templates.find_map(|name| cluster.domain_of_template(&Key::new(namespace, name))).cloned()
}

/// A slip in such a name would else pass for a workload that needs no domain.
pub fn unknown_templates(
    object: &Value,
    namespace: &str,
    kinds: Registry,
    cluster: &Snapshot,
) -> Vec<String> {
    let templates = kinds.kind_of(object).into_iter().flat_map(|kind| kind.templates(object));
    let claims = templates.filter_map(|it| it.read(object).ok()?.spec?.resource_claims).flatten();
    let names = claims.filter(|it| it.name != POD_CLAIM).filter_map(|it| it.resource_claim_template_name);
    let unknown = names.filter(|name| !cluster.knows_template(&Key::new(namespace, name)));
    let warning = |name: String| {
        format!(
            "{}: nothing in the cluster or these files makes the ResourceClaimTemplate {}",
            describe(object),
            excerpt(&name)
        )
    };
    unknown.map(warning).collect()
}

/// Clique affinity often goes by labels that only a controller adds, so it is given one that the Pod has.
pub fn restate_affinity(pod: &mut Pod, position: &Position) {
    let together = pod.spec.as_mut().and_then(|it| it.affinity.as_mut()?.pod_affinity.as_mut());
    let Some(terms) = together.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_mut())
    else {
        return;
    };
    let own = Vec::from_iter(terms.extract_if(.., |term| term.topology_key == label::CLIQUE));
    let Some(first) = own.first() else { return };
    let is_by_replica = first.match_label_keys.iter().any(|keys| !keys.is_empty());
    let replica = [&position.workload.name, &position.unit, &position.replica].map(String::as_str);
    let selector = json!(first.label_selector).to_string();
    let circle = short_hash([&*selector].into_iter().chain(replica.into_iter().filter(|_| is_by_replica)));
    terms.push(PodAffinityTerm {
        topology_key: label::CLIQUE.to_owned(),
        label_selector: Some(LabelSelector {
            match_labels: Some([(CIRCLE.to_owned(), circle.clone())].into()),
            match_expressions: None,
        }),
        ..PodAffinityTerm::default()
    });
    pod.labels_mut().insert(CIRCLE.to_owned(), circle);
}

/// The size that each Pod states is that of the Pods with its affinity, which the allocator would read from their owners.
pub fn state_sizes(pods: &mut [Value], existing: usize) {
    let affinity = |pod: &Value| pod["spec"]["affinity"]["podAffinity"].to_string();
    let mut counts = HashMap::<_, usize>::new();
    pods.iter().for_each(|pod| *counts.entry(affinity(pod)).or_default() += 1);
    for pod in pods {
        let size = counts[&affinity(pod)] + if counts.len() == 1 { existing } else { 0 };
        let stated = &mut pod["metadata"]["annotations"][annotation::SIZE];
        if stated.is_null() {
            *stated = json!(size.to_string());
        }
    }
}
