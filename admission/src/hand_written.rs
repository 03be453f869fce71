//! Pods that may claim a hand-written ComputeDomain, and have asked to be placed.

use cliquet_api::containers::has_template_claim;
use cliquet_api::intent::{BadAnnotation, Intent, Placement};
use cliquet_api::names::annotation::{INDEX, PLACEMENT};
use cliquet_api::names::{GATE, POD_CLAIM};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use serde_json::{Value, json};

use crate::Policy;
use crate::mutate::{GATES, Mutation, forget_release};
use crate::patch::Editor;
use crate::placement::{has_our_scheduler, is_bound, is_of_daemon_set, unplannable};

/// Gates a Pod that has opted in, itself or by its namespace. What its claims are for is for the allocator to see.
pub fn hold(pod: &Pod, raw: Value, policy: &Policy) -> Result<Mutation, BadAnnotation> {
    let annotations = pod.metadata.annotations.as_ref();
    let spec = pod.spec.as_ref().filter(|_| annotations.is_none_or(|all| !all.contains_key(INDEX)));
    let Some(spec) = spec.filter(|spec| may_claim_a_domain(pod, spec)) else {
        return Ok(Mutation::default());
    };
    let (is_held, warning) = match (Intent::parse_hand_written(annotations)?.placement, unplannable(spec)) {
        (Some(Placement::Allocator), _) => (true, None),
        (None, None) => (has_our_scheduler(spec, policy), None),
        (None, Some(rule)) => (
            false,
            Some(format!(
                "this Pod is left to its scheduler because of {rule}, unless it has {PLACEMENT}: allocator"
            )),
        ),
        (Some(Placement::Scheduler), _) => (false, None),
    };
    let mut editor = Editor::new(raw);
    if is_held {
        forget_release(&mut editor);
        editor.include(GATES, json!({"name": GATE}));
    }
    Ok(Mutation { patch: editor.finish(), warnings: Vec::from_iter(warning), ..Mutation::default() })
}

fn may_claim_a_domain(pod: &Pod, spec: &PodSpec) -> bool {
    // The allocator would take it for a Pod that has lost its index.
    let mut claims = spec.resource_claims.iter().flatten();
    let looks_direct = claims.any(|it| it.name == POD_CLAIM && it.resource_claim_name.is_some());
    has_template_claim(spec) && !looks_direct && !is_bound(spec) && !is_of_daemon_set(pod)
}
