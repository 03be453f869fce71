//! To Nodes.

use cliquet_api::names::{RESERVED_TAINT, annotation, label};
use jiff::Timestamp;
use serde_json::json;

use super::patches::{append, edit, merge, remove};
use super::{Purpose, Urgency, Write};
use crate::model::{Kind, Node};

pub(crate) fn set_label(node: &Node, key: &str, value: Option<&str>) -> Write {
    merge(Purpose::LabelNode, Kind::Node, &node.meta, json!({"metadata": {"labels": {key: value}}}))
        .at(Urgency::Upkeep)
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
    edit(Purpose::TaintNode, Kind::Node, &node.meta, removal.into_iter().chain(addition).collect())
        .at(urgency)
}
