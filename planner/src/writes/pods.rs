//! To Pods.

use cliquet_api::claims::node_pin;
use cliquet_api::names::{JOB_FINALIZER, RESERVED_TAINT, annotation, label};
use json_patch::PatchOperation;
use serde_json::{Value, json};

use super::patches::{add, append, delete, edit, merge, remove};
use super::{Action, Purpose, Urgency, Write};
use crate::model::{Annotated, Domain, Kind, Pod, REVISION_LABEL, Tracking};
use crate::snapshot::NodeInfo;

fn annotate(pod: &Pod, key: &str, value: &str) -> PatchOperation {
    match pod.has_annotations {
        true => add(&["metadata", "annotations", key], json!(value)),
        false => add(&["metadata", "annotations"], json!({key: value})),
    }
}

/// Where a Pod stands in its gang.
pub(crate) struct Numbers<'a> {
    /// That of a hand-written domain's segment.
    pub name: Option<&'a str>,
    pub segment: usize,
    pub segments: usize,
    pub rank: Option<usize>,
}

/// Pins and ungates in one step. On a Pod that is bound already, the annotation alone makes kubelet retry it.
pub(crate) fn release(
    pod: &Pod,
    annotated: &Annotated,
    domain: &Domain,
    node: &NodeInfo,
    numbers: Numbers,
) -> Write {
    let mut operations = vec![annotate(pod, annotation::NODE, &node.name)];
    if annotated.awaits_release() {
        let Numbers { name, segment, segments, rank } = numbers;
        operations
            .extend(name.map(|it| add(&["metadata", "annotations", annotation::SEGMENT_NAME], json!(it))));
        let told = [
            (annotation::SEGMENT, Some(segment)),
            (annotation::SEGMENTS, Some(segments)),
            (annotation::SEGMENT_RANK, rank),
        ];
        operations.extend(told.into_iter().filter_map(|(key, number)| {
            Some(add(&["metadata", "annotations", key], json!(number?.to_string())))
        }));
        // A node has one such taint, and on a shared one it may be that of any of its domains.
        let toleration = match node.is_shared() {
            true => of_any_reservation(),
            false => json!({"key": RESERVED_TAINT, "value": *domain.uid, "effect": "NoSchedule"}),
        };
        operations.push(append(
            &["spec", "tolerations"],
            pod.requirements.tolerations.is_empty(),
            toleration,
        ));
    }
    if let Some(gate) = annotated.gate {
        operations.extend(pin(pod, annotated, &node.name));
        operations.push(remove(&["spec", "schedulingGates"], gate));
    }
    edit(Purpose::ReleasePod, Kind::Pod, &pod.meta, operations).at(Urgency::Release)
}

/// It changes nothing else.
pub(crate) fn ungate(pod: &Pod) -> Option<Write> {
    let operation = remove(&["spec", "schedulingGates"], pod.annotated.as_ref()?.gate?);
    Some(edit(Purpose::UngatePod, Kind::Pod, &pod.meta, vec![operation]).at(Urgency::Release))
}

fn of_any_reservation() -> Value {
    json!({"key": RESERVED_TAINT, "operator": "Exists", "effect": "NoSchedule"})
}

/// For a Pod that is bound, so it moves nothing.
pub(crate) fn tolerate_reservations(pod: &Pod) -> Write {
    let operation = append(&["spec", "tolerations"], !pod.has_tolerations, of_any_reservation());
    edit(Purpose::TolerateTaint, Kind::Pod, &pod.meta, vec![operation])
}

/// Terms are ORed, so the pin goes into each. An empty term matches no node, and must stay that way.
fn pin(pod: &Pod, annotated: &Annotated, node: &str) -> Vec<PatchOperation> {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    const PATH: [&str; 4] = ["spec", "affinity", "nodeAffinity", REQUIRED];
    let Some(selector) = &pod.requirements.node_affinity else {
        let selector = json!({"nodeSelectorTerms": [{"matchFields": [node_pin(node)]}]});
        return vec![match (annotated.has_affinity, annotated.has_node_affinity) {
            (_, true) => add(&PATH, selector),
            (true, _) => add(&PATH[..3], json!({REQUIRED: selector})),
            _ => add(&PATH[..2], json!({"nodeAffinity": {REQUIRED: selector}})),
        }];
    };
    let operations = selector.node_selector_terms.iter().enumerate().filter_map(|(position, term)| {
        let [no_fields, no_labels] =
            [&term.match_fields, &term.match_expressions].map(|it| it.iter().all(Vec::is_empty));
        let position = position.to_string();
        let list = [&PATH[..], &["nodeSelectorTerms", &position, "matchFields"]].concat();
        (!no_fields || !no_labels).then(|| append(&list, no_fields, node_pin(node)))
    });
    operations.collect()
}

pub(crate) fn wake(pod: &Pod, cause: &str) -> Write {
    edit(Purpose::WakePod, Kind::Pod, &pod.meta, vec![annotate(pod, annotation::WAKE_UP, cause)])
}

pub(crate) fn set_move_fence(pod: &Pod, fence: &str) -> Write {
    edit(Purpose::FencePod, Kind::Pod, &pod.meta, vec![annotate(pod, annotation::MOVE_FENCE, fence)])
}

pub(crate) fn lift_move_fence(pod: &Pod) -> Write {
    set_move_fence(pod, "staying")
}

pub(crate) fn evict(pod: &Pod) -> Write {
    Write::new(Purpose::EvictPod, Kind::Pod, &pod.meta.key, Action::Evict(pod.meta.uid.clone()))
}

/// As [`replace`], whatever a disruption budget says. The Pod has its grace period all the same.
pub(crate) fn replace_past_budgets(pod: &Pod) -> Write {
    match pod.tracking {
        Tracking::Yes(_) => replace(pod),
        _ => delete(Purpose::DeletePod, Kind::Pod, &pod.meta),
    }
}

/// The next step in evicting a Pod for its controller to replace, unless it has changed since we last heard of it.
pub(crate) fn replace(pod: &Pod) -> Write {
    let Tracking::Yes(position) = pod.tracking else {
        return Write { action: Action::EvictUnchanged(pod.meta.version), ..evict(pod) };
    };
    // Its Job would count the eviction as a failure.
    let operations =
        vec![remove(&["metadata", "finalizers"], position), annotate(pod, annotation::UNTRACKED, "true")];
    edit(Purpose::SuspendTracking, Kind::Pod, &pod.meta, operations)
}

pub(crate) fn resume_tracking(pod: &Pod, others: &[String]) -> Write {
    let finalizers: Vec<_> = others.iter().map(String::as_str).chain([JOB_FINALIZER]).collect();
    let patch = json!({"metadata": {"finalizers": finalizers, "annotations": {annotation::UNTRACKED: null}}});
    merge(Purpose::ResumeTracking, Kind::Pod, &pod.meta, patch)
}

pub(crate) fn relabel_daemon(pod: &Pod, shown: &str, outdated: Option<&str>) -> Write {
    let labels = json!({"metadata": {"labels": {REVISION_LABEL: shown, label::OUTDATED: outdated}}});
    merge(Purpose::LabelDaemon, Kind::Pod, &pod.meta, labels).at(Urgency::Upkeep)
}
