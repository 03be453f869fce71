//! The webhook's changes under `scheduler` placement, made ahead of time to a Pod template.
//!
//! Both functions take a Pod that `Template::read` has accepted.

use std::collections::HashSet;

use cliquet_api::names::{POD_CLAIM, label};
use serde_json::{Value, json};

use crate::affinity::{POD_REQUIRED, require_clique};
use crate::mutate::{CLAIMS, give_channel, set_claim};
use crate::patch::{Editor, metadata_path};

/// Has these containers, and no others, claim a domain's channel.
pub fn join(pod: Value, domain: &str, containers: &[&str], may_span_cliques: bool) -> Value {
    let mut editor = Editor::new(pod);
    editor.set(&metadata_path("labels", label::DOMAIN), json!(domain));
    set_claim(&mut editor, ("resourceClaimTemplateName", domain.to_owned()));
    take_channel(&mut editor, containers);
    give_channel(&mut editor, containers);
    require_clique(&mut editor, (!may_span_cliques).then_some(domain));
    editor.into_pod()
}

/// Whether a Pod is as [`join`] leaves one. Anyone may use the claim's name, but not with our label beside it.
pub fn has_joined(pod: &Value) -> bool {
    let domain = &pod["metadata"]["labels"][label::DOMAIN];
    let mut claims = pod["spec"]["resourceClaims"].as_array().into_iter().flatten();
    domain.is_string()
        && claims.any(|claim| claim["name"] == POD_CLAIM && claim["resourceClaimTemplateName"] == *domain)
}

/// Undoes [`join`].
pub fn leave(pod: Value) -> Value {
    let mut editor = Editor::new(pod);
    editor.remove(&metadata_path("labels", label::DOMAIN));
    editor.remove_where(CLAIMS, |claim| claim["name"] == POD_CLAIM);
    take_channel(&mut editor, &[]);
    require_clique(&mut editor, None);
    ["/metadata/labels", CLAIMS, POD_REQUIRED].into_iter().for_each(|path| editor.remove_if_empty(path));
    editor.into_pod()
}

fn take_channel(editor: &mut Editor, spared: &[&str]) {
    let spared = HashSet::<_>::from_iter(spared.iter().copied());
    for list in ["/spec/initContainers", "/spec/containers"] {
        for position in 0..editor.list(list).len() {
            let name = editor.list(list)[position]["name"].as_str().unwrap_or_default();
            let claims = format!("{list}/{position}/resources/claims");
            if !spared.contains(name) && editor.find(&claims, POD_CLAIM).is_some() {
                editor.remove_where(&claims, |claim| claim["name"] == POD_CLAIM);
                editor.remove_if_empty(&claims);
            }
        }
    }
}
