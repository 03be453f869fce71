//! The affinity with which a controller keeps a replica or subgroup together, and others away.

use cliquet_api::domain::short_hash;
use cliquet_api::workloads::{Exclusive, Position};
use k8s_openapi::api::core::v1::{Pod, PodAffinityTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::ResourceExt;

pub fn make_exclusive(pod: &mut Pod, rule: &Exclusive, position: &Position) {
    let rank = position.rank.unwrap_or_default().saturating_sub(position.extra_leaders);
    let subgroup = rule.subgroup_size.map_or(0, |size| rank / size).to_string();
    let own = short_hash([&*position.workload.name, &position.unit, &position.replica, &subgroup]);
    let term = |operators: &[&str]| {
        let expressions = operators.iter().map(|operator| LabelSelectorRequirement {
            key: rule.label.to_owned(),
            operator: (*operator).to_owned(),
            values: (*operator != "Exists").then(|| vec![own.clone()]),
        });
        PodAffinityTerm {
            topology_key: rule.topology_key.clone(),
            label_selector: Some(LabelSelector {
                match_expressions: Some(expressions.collect()),
                match_labels: None,
            }),
            ..PodAffinityTerm::default()
        }
    };
    let affinity = pod.spec.get_or_insert_default().affinity.get_or_insert_default();
    let together = &mut affinity
        .pod_affinity
        .get_or_insert_default()
        .required_during_scheduling_ignored_during_execution;
    together.get_or_insert_default().push(term(&["In"]));
    let apart = &mut affinity
        .pod_anti_affinity
        .get_or_insert_default()
        .required_during_scheduling_ignored_during_execution;
    apart.get_or_insert_default().push(term(&["Exists", "NotIn"]));
    pod.labels_mut().insert(rule.label.to_owned(), own);
}
