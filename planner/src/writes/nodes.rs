//! To Nodes.

use cliquet_api::names::{DRAINED, KEEP_NODE, RESERVED_TAINT, annotation, label};
use jiff::Timestamp;
use json_patch::PatchOperation;
use serde_json::{Map, Value, json};

use super::patches::{add, append, edit, merge, remove};
use super::{Purpose, Urgency, Write};
use crate::model::{Kind, Node, Spare};

pub(crate) fn set_label(node: &Node, key: &str, value: Option<&str>) -> Write {
    merge(Purpose::LabelNode, Kind::Node, &node.meta, json!({"metadata": {"labels": {key: value}}}))
        .at(Urgency::Upkeep)
}

pub(crate) fn set_spare(node: &Node, spare: Option<&Spare>) -> Write {
    annotate(node, annotation::SPARE_FOR, spare.map(|it| format!("{} {}", it.domain, it.priority)))
}

pub(crate) fn set_failed_at(node: &Node, time: Option<Timestamp>) -> Write {
    annotate(node, annotation::FAILED_AT, time.map(|it| it.strftime("%FT%TZ").to_string()))
        .at(Urgency::Upkeep)
}

fn annotate(node: &Node, key: &str, value: Option<String>) -> Write {
    merge(Purpose::AnnotateNode, Kind::Node, &node.meta, json!({"metadata": {"annotations": {key: value}}}))
}

/// The note is what tells any leader that someone has put the wrong label back.
pub(crate) fn set_clique_label(node: &Node, clique: Option<&str>, now: Timestamp) -> Write {
    let note = node.labels.get(label::CLIQUE).map(|wrong| format!("{wrong} {}", now.strftime("%FT%TZ")));
    let metadata = json!({"labels": {label::CLIQUE: clique}, "annotations": {annotation::CORRECTED: note}});
    // Until a wrong one is corrected, schedulers send Pods to the wrong rack.
    let urgency = if note.is_some() { Urgency::Decision } else { Urgency::Upkeep };
    merge(Purpose::LabelNode, Kind::Node, &node.meta, json!({"metadata": metadata})).at(urgency)
}

pub(crate) fn set_taint(node: &Node, domain_uid: Option<&str>) -> Write {
    let old = node.taints.iter().position(|taint| taint.key == RESERVED_TAINT);
    let taint = domain_uid.map(|uid| json!({"key": RESERVED_TAINT, "value": uid, "effect": "NoSchedule"}));
    let removal = old.map(|position| remove(&["spec", "taints"], position));
    let addition = taint.map(|taint| append(&["spec", "taints"], node.taints.is_empty(), taint));
    // Another domain's Pod may be waiting for an old taint to go.
    let urgency = if old.is_some() { Urgency::Decision } else { Urgency::Upkeep };
    let operations = removal
        .into_iter()
        .chain(addition)
        .chain(keep_from_autoscalers(node, domain_uid.is_some_and(|it| it != DRAINED)));
    edit(Purpose::TaintNode, Kind::Node, &node.meta, operations.collect()).at(urgency)
}

/// A reserved node is often empty, and an autoscaler sees no gated Pod that needs it. What others have set stays.
fn keep_from_autoscalers(node: &Node, is_reserved: bool) -> Vec<PatchOperation> {
    const ANNOTATIONS: [&str; 2] = ["metadata", "annotations"];
    match &node.kept_by_us {
        Some(ours) if !is_reserved => {
            let added = node.kept_by.iter().copied().filter(|key| ours.split(',').any(|it| it == *key));
            added.chain([annotation::KEPT_BY]).map(|key| remove(&ANNOTATIONS, key)).collect()
        }
        None if is_reserved => {
            let lacking = Vec::from_iter(KEEP_NODE.into_iter().filter(|key| !node.kept_by.contains(key)));
            let mut all = Map::from_iter(lacking.iter().map(|key| ((*key).to_owned(), json!("true"))));
            all.insert(annotation::KEPT_BY.to_owned(), json!(lacking.join(",")));
            match node.has_annotations {
                true => all
                    .into_iter()
                    .map(|(key, value)| add(&["metadata", "annotations", &key], value))
                    .collect(),
                false => vec![add(&ANNOTATIONS, Value::Object(all))],
            }
        }
        _ => Vec::new(),
    }
}
