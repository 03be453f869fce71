//! The decision about one Pod. It is computed afresh on every call, so a second call changes nothing.

use std::collections::HashSet;

use cliquet_api::containers::{all_containers, channel_containers, requests_gpu};
use cliquet_api::domain::{domain_name, short_hash, with_suffix};
use cliquet_api::intent::{BadAnnotation, Intent};
use cliquet_api::names::{GATE, POD_CLAIM, RESERVED_TAINT, annotation, label};
use json_patch::PatchOperation;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use serde_json::{Value, json};

use crate::patch::{Editor, metadata_path};
use crate::placement::{Route, route};
use crate::{Policy, affinity};

pub(crate) const CLAIMS: &str = "/spec/resourceClaims";
pub(crate) const GATES: &str = "/spec/schedulingGates";

/// What to do with an admitted Pod.
#[derive(Debug, Default)]
pub struct Mutation {
    /// The changes.
    pub patch: Vec<PatchOperation>,
    /// What its creator should know.
    pub warnings: Vec<String>,
    /// The domain that it joins.
    pub domain: Option<String>,
    /// The name of its claim, unless that comes from a template.
    pub claim: Option<String>,
}

/// Gives a Pod with the index its channel claim. `raw` is the same Pod as the API server sent it, and `owner` the
/// object that `Registry::owner_to_read` names, if that exists.
pub fn mutate(
    pod: &Pod,
    raw: Value,
    owner: Option<&Value>,
    request_uid: &str,
    policy: &Policy,
) -> Result<Mutation, BadAnnotation> {
    let (Some(intent), Some(spec)) = (Intent::parse(pod.metadata.annotations.as_ref())?, &pod.spec) else {
        return Ok(Mutation::default());
    };
    let containers = channel_containers(spec, &intent)?;
    if containers.is_empty() {
        return Ok(Mutation { warnings: vec![no_container_qualifies()], ..Mutation::default() });
    }
    let mut position = policy.workloads.shown_by(pod);
    let shown_rank = position.rank;
    if let Some((owner, kind)) = owner.and_then(|it| Some((it, policy.workloads.kind_of(it)?))) {
        position = kind.complete(position, &intent, owner)?;
    }
    let domain = domain_name(&intent, &position)?;
    let (route, warnings) = route(pod, spec, &intent, policy)?;

    let mut editor = Editor::new(raw);
    let claim = route.is_direct().then(|| direct_claim_name(pod, spec, route, request_uid));
    let source = match &claim {
        Some(name) => ("resourceClaimName", name.clone()),
        None => ("resourceClaimTemplateName", domain.clone()),
    };
    forget_release(&mut editor);
    editor.set(&metadata_path("labels", label::DOMAIN), json!(domain));
    match position.rank.filter(|_| position.rank != shown_rank) {
        Some(rank) => editor.set(&metadata_path("annotations", annotation::ORDINAL), json!(rank.to_string())),
        None => editor.remove(&metadata_path("annotations", annotation::ORDINAL)),
    }
    set_claim(&mut editor, source);
    give_channel(&mut editor, &containers);
    if route.is_gated() {
        editor.include(GATES, json!({"name": GATE}));
    } else {
        editor.remove_where(GATES, |gate| gate["name"] == GATE);
    }
    affinity::require_clique(&mut editor, (route == Route::Scheduler).then_some(&domain));
    Ok(Mutation { patch: editor.finish(), warnings, domain: Some(domain), claim })
}

pub(crate) fn no_container_qualifies() -> String {
    format!(
        "no container asks for a GPU, so this Pod joins no NVLink domain; {} can name containers",
        annotation::CONTAINERS
    )
}

/// Gives a GPU Pod without the index a soft preference for one clique, and never a claim or a gate.
pub fn prefer(pod: &Pod, raw: Value) -> Mutation {
    let has_index = pod.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(annotation::INDEX));
    let mut editor = Editor::new(raw);
    if !has_index && pod.spec.iter().flat_map(all_containers).any(requests_gpu) {
        affinity::prefer_clique(&mut editor);
    }
    Mutation { patch: editor.finish(), ..Mutation::default() }
}

/// The name that an earlier call gave this Pod, or else a new one. The request's uid differs between calls.
fn direct_claim_name(pod: &Pod, spec: &PodSpec, route: Route, request_uid: &str) -> String {
    let own =
        [&pod.metadata.name, &pod.metadata.generate_name].into_iter().flatten().find(|name| !name.is_empty());
    let named = |hash: &str| with_suffix(own.map_or("pod", String::as_str), &format!("nvlink-{hash}"));
    let was_released =
        pod.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(annotation::NODE));
    let is_waiting =
        route == Route::Bound || spec.scheduling_gates.iter().flatten().any(|gate| gate.name == GATE);
    let entry = spec.resource_claims.iter().flatten().find(|claim| claim.name == POD_CLAIM);
    let earlier =
        entry.and_then(|claim| claim.resource_claim_name.clone()).filter(|_| is_waiting && !was_released);
    earlier
        .filter(|name| name.rsplit('-').next().is_some_and(|hash| *name == named(hash)))
        .unwrap_or_else(|| named(&short_hash([request_uid])))
}

/// Takes the allocator's marks off a copy of a released Pod, so that it is placed by itself.
pub(crate) fn forget_release(editor: &mut Editor) {
    let released_to = metadata_path("annotations", annotation::NODE);
    if let Some(node) = editor.get(&released_to).as_str().map(str::to_owned) {
        affinity::unpin(editor, &node);
        editor.remove_where("/spec/tolerations", |toleration| toleration["key"] == RESERVED_TAINT);
        editor.remove(&released_to);
    }
    for key in [
        annotation::WAKE_UP,
        annotation::UNTRACKED,
        annotation::SEGMENT,
        annotation::SEGMENTS,
        annotation::SEGMENT_RANK,
        annotation::SEGMENT_NAME,
    ] {
        editor.remove(&metadata_path("annotations", key));
    }
}

pub(crate) fn set_claim(editor: &mut Editor, (field, value): (&str, String)) {
    let Some(position) = editor.find(CLAIMS, POD_CLAIM) else {
        return editor.include(CLAIMS, json!({"name": POD_CLAIM, field: value}));
    };
    for other in
        ["resourceClaimName", "resourceClaimTemplateName"].into_iter().filter(|other| *other != field)
    {
        editor.remove(&format!("{CLAIMS}/{position}/{other}"));
    }
    editor.set(&format!("{CLAIMS}/{position}/{field}"), json!(value));
}

pub(crate) fn give_channel(editor: &mut Editor, containers: &[&str]) {
    let containers = HashSet::<_>::from_iter(containers.iter().copied());
    for list in ["/spec/initContainers", "/spec/containers"] {
        for position in 0..editor.list(list).len() {
            let name = editor.list(list)[position]["name"].as_str().unwrap_or_default();
            let claims = format!("{list}/{position}/resources/claims");
            if containers.contains(name) && editor.find(&claims, POD_CLAIM).is_none() {
                editor.include(&claims, json!({"name": POD_CLAIM}));
            }
        }
    }
}
