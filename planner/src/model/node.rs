use std::collections::BTreeMap;

use cliquet_api::names::{KEEP_NODE, RESERVED_TAINT, annotation, label};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;

use super::{Demand, DomainUid, Meta};

/// Whose spare a node is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Spare {
    pub domain: DomainUid,
    pub priority: i32,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub meta: Meta,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<core::Taint>,
    pub allocatable: Demand,
    pub is_cordoned: bool,
    /// Whether the GPU Operator waits for the driver's clients to leave it.
    pub is_paused: bool,
    pub is_ready: bool,
    /// The types of its other conditions that hold.
    pub true_conditions: Vec<String>,
    pub failed_at: Option<Timestamp>,
    pub spare: Option<Spare>,
    pub runtime: String,
    pub has_annotations: bool,
    /// Of the annotations that keep autoscalers from removing it, those that it has.
    pub kept_by: Vec<&'static str>,
    /// Our note of which of those we have added.
    pub kept_by_us: Option<String>,
    /// The wrong clique label that we last corrected, and when.
    pub corrected: Option<(String, Timestamp)>,
}

impl Node {
    pub(super) fn read(meta: Meta, node: core::Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let labels = node.metadata.labels.unwrap_or_default();
        let mut annotations = node.metadata.annotations.unwrap_or_default();
        let note = annotations.get(annotation::CORRECTED).cloned();
        let corrected = note.as_ref().and_then(|note| note.split_once(' '));
        let spare = annotations.get(annotation::SPARE_FOR).and_then(|note| note.split_once(' '));
        let holding = status.conditions.into_iter().flatten().filter(|it| it.status == "True");
        let (ready, true_conditions): (Vec<_>, _) = holding.map(|it| it.type_).partition(|it| it == "Ready");
        Self {
            true_conditions,
            failed_at: annotations.get(annotation::FAILED_AT).and_then(|time| time.parse().ok()),
            spare: spare.and_then(|(uid, it)| {
                Some(Spare { domain: DomainUid::new(uid), priority: it.parse().ok()? })
            }),
            runtime: status.node_info.map(|it| it.container_runtime_version).unwrap_or_default(),
            corrected: corrected.and_then(|(wrong, time)| Some((wrong.to_owned(), time.parse().ok()?))),
            is_paused: labels.iter().any(|(key, value)| label::is_pause(key, value)),
            labels,
            has_annotations: !annotations.is_empty(),
            kept_by: KEEP_NODE.into_iter().filter(|key| annotations.contains_key(*key)).collect(),
            kept_by_us: annotations.remove(annotation::KEPT_BY),
            taints: spec.taints.unwrap_or_default(),
            allocatable: Demand::read(status.allocatable.as_ref()),
            is_cordoned: spec.unschedulable == Some(true) || meta.is_deleting,
            is_ready: !ready.is_empty(),
            meta,
        }
    }

    /// The taints that keep a Pod off unless it tolerates them. Our own is planned as a reservation.
    pub fn barring_taints(&self) -> impl Iterator<Item = &core::Taint> {
        self.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule" && taint.key != RESERVED_TAINT)
    }
}
