//! The affinity that Cliquet adds to Pods, and takes off their copies.

use cliquet_api::claims::node_pin;
use cliquet_api::names::label;
use serde_json::{Value, json};

use crate::patch::{Editor, metadata_path};

const NODE_REQUIRED: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";
pub(crate) const POD_REQUIRED: &str =
    "/spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution";
const POD_PREFERRED: &str = "/spec/affinity/podAffinity/preferredDuringSchedulingIgnoredDuringExecution";

fn same_clique(key: &str, value: &str) -> Value {
    json!({"topologyKey": label::CLIQUE, "labelSelector": {"matchLabels": {key: value}}})
}

/// Holds the Pod to the clique of its domain's other Pods, or with `None` takes that hold off.
pub(crate) fn require_clique(editor: &mut Editor, domain: Option<&str>) {
    let wanted = domain.map(|name| same_clique(label::DOMAIN, name));
    editor.remove_where(POD_REQUIRED, |term| {
        let named = term["labelSelector"]["matchLabels"][label::DOMAIN].as_str();
        named.is_some_and(|name| *term == same_clique(label::DOMAIN, name)) && wanted.as_ref() != Some(term)
    });
    if let Some(term) = wanted {
        editor.include(POD_REQUIRED, term);
    }
}

/// Draws the Pod towards the clique of the namespace's other Pods with this preference.
pub(crate) fn prefer_clique(editor: &mut Editor) {
    editor.set(&metadata_path("labels", label::PREFERS_CLIQUE), json!("true"));
    let term = same_clique(label::PREFERS_CLIQUE, "true");
    editor.include(POD_PREFERRED, json!({"weight": 100, "podAffinityTerm": term}));
}

/// Undoes the allocator's pin, which it appended to every term.
pub(crate) fn unpin(editor: &mut Editor, node: &str) {
    let (terms, pin) = (format!("{NODE_REQUIRED}/nodeSelectorTerms"), node_pin(node));
    if editor.list(&terms) == [json!({"matchFields": [pin]})] {
        return editor.remove(NODE_REQUIRED);
    }
    for term in 0..editor.list(&terms).len() {
        let fields = format!("{terms}/{term}/matchFields");
        if let Some(position) = editor.list(&fields).iter().rposition(|field| *field == pin) {
            editor.remove(&format!("{fields}/{position}"));
        }
    }
}
