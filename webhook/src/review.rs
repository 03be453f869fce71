//! From an AdmissionReview to its answer and its log line.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cliquet_admission::check::{Findings, check};
use cliquet_admission::hand_written::hold;
use cliquet_admission::mutate::{Mutation, mutate, prefer};
use cliquet_admission::{Policy, check_update, second_channel};
use cliquet_api::skim::{OfAny, OfPod, Outline, Skimmed};
use cliquet_api::workloads::controller_of;
use cliquet_api::workloads::templates::controller;
use cliquet_service::traces::{self, Subject};
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::info;

use crate::hook::Hook;
use crate::metrics::{Outcome, admissions};
use crate::owners::Owners;

const API_VERSION: &str = "admission.k8s.io/v1";

/// How the webhook is set up.
#[derive(Default)]
pub struct Settings {
    /// What the rules rest on.
    pub policy: Policy,
    /// Pod labels to copy into each admission's log line.
    pub log_labels: Vec<String>,
    /// Where it reads workloads.
    pub owners: Owners,
}

/// A body that is not an AdmissionReview of a readable object.
#[derive(Debug, thiserror::Error)]
#[error("not an admission.k8s.io/v1 AdmissionReview: {0}")]
pub struct Malformed(String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "O: Outline + Default")]
struct Review<O> {
    api_version: String,
    request: Request<O>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "O: Outline + Default")]
struct Request<O> {
    uid: String,
    operation: String,
    kind: Kind,
    namespace: Option<String>,
    sub_resource: Option<String>,
    dry_run: Option<bool>,
    #[serde(default)]
    object: Skimmed<O>,
    #[serde(default)]
    old_object: Skimmed<O>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Kind {
    #[serde(default)]
    group: String,
    kind: String,
}

impl<O: Outline + Default> Request<O> {
    fn read(body: &[u8]) -> Result<Self, Malformed> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        // Checking the whole text at once is quicker than string by string.
        let text = str::from_utf8(body).map_err(|error| Malformed(error.to_string()))?;
        let Review { api_version, request } =
            serde_json::from_str(text).map_err(|error| Malformed(error.to_string()))?;
        if api_version != API_VERSION {
            return Err(Malformed(format!("its apiVersion is {api_version:?}")));
        }
        Ok(request)
    }

    fn creates_pod(&self) -> bool {
        let is_whole = self.sub_resource.as_deref().unwrap_or_default().is_empty();
        self.operation == "CREATE" && self.kind.group.is_empty() && self.kind.kind == "Pod" && is_whole
    }
}

/// Answers one review, in JSON. Only the creation of a Pod is ever changed.
pub async fn answer(body: &[u8], hook: Hook, settings: &Settings) -> Result<String, Malformed> {
    let response = respond(body, hook, settings).await;
    let outcome = match &response {
        Err(_) => Outcome::Malformed,
        Ok(Response { allowed: false, .. }) => Outcome::Refused,
        Ok(Response { patch: None, .. }) => Outcome::Unchanged,
        Ok(_) => Outcome::Changed,
    };
    admissions(hook, outcome).inc();
    let response = to_json(&response?);
    Ok(format!(r#"{{"apiVersion":"{API_VERSION}","kind":"AdmissionReview","response":{response}}}"#))
}

async fn respond(body: &[u8], hook: Hook, settings: &Settings) -> Result<Response, Malformed> {
    if let Hook::Check = hook {
        let request = Request::read(body)?;
        let mut response = judge(&request, settings);
        response.warnings.extend(Box::pin(second_channels(&request, settings)).await);
        return Ok(Response { uid: request.uid, ..response });
    }
    let mut request = Request::read(body)?;
    let response = if request.creates_pod() {
        admit(&mut request, hook, settings).await?
    } else {
        allow(Mutation::default())
    };
    Ok(Response { uid: request.uid, ..response })
}

async fn second_channels(request: &Request<OfAny>, settings: &Settings) -> Vec<String> {
    let mut named = second_channel::other_templates(&request.object.0, &settings.policy);
    if !named.is_empty() {
        let channels =
            settings.owners.channel_templates(request.namespace.as_deref().unwrap_or_default()).await;
        named.retain(|name| channels.contains(name));
    }
    named.iter().map(|name| second_channel::warning(&request.object.0, name)).collect()
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has only strings as keys")
}

async fn admit(request: &mut Request<OfPod>, hook: Hook, settings: &Settings) -> Result<Response, Malformed> {
    let (raw, start) = (request.object.0.take(), SystemTime::now());
    let pod =
        Pod::deserialize(&raw).map_err(|error| Malformed(format!("request.object is not a Pod: {error}")))?;
    let outcome = match hook {
        Hook::Mutate => read_owner(&pod, request.namespace.as_deref(), settings).await.and_then(|owner| {
            mutate(&pod, raw, owner.as_ref(), &request.uid, &settings.policy)
                .map_err(|error| error.to_string())
        }),
        Hook::Place => hold(&pod, raw, &settings.policy).map_err(|error| error.to_string()),
        _ => Ok(prefer(&pod, raw)),
    };
    let name = pod.metadata.name.as_deref().filter(|name| !name.is_empty());
    let name = name.or(pod.metadata.generate_name.as_deref()).unwrap_or_default();
    let owner = controller_of(&pod).map(|owner| format!("{}/{}", owner.kind, owner.name));
    let labels = pod.metadata.labels.iter().flatten().filter(|(key, _)| settings.log_labels.contains(key));
    let (domain, claim) =
        outcome.as_ref().map_or((None, None), |it| (it.domain.as_deref(), it.claim.as_deref()));
    let is_first = outcome.as_ref().is_ok_and(|it| !it.patch.is_empty()) && request.dry_run != Some(true);
    if let (true, Some(namespace), Some(domain), Some(claim)) = (is_first, &request.namespace, domain, claim)
    {
        traces::record(traces::ADMISSION, Subject { namespace, domain, pod: name, claim }, start, None);
    }
    info!(
        uid = request.uid,
        namespace = request.namespace,
        pod = name,
        owner,
        domain,
        claim,
        labels = to_json(&labels.collect::<BTreeMap<_, _>>()),
        dry_run = request.dry_run.unwrap_or_default(),
        changes = outcome.as_ref().ok().map(|mutation| mutation.patch.len()),
        refused = outcome.as_ref().err(),
        "admission"
    );
    Ok(outcome.map_or_else(
        |error| {
            let of_owner = owner.map(|owner| format!(" of {owner:?}")).unwrap_or_default();
            refuse(&format!("Pod {name:?}{of_owner}: {error}"))
        },
        allow,
    ))
}

/// A guess could put the Pod in the wrong domain, and its controller will try again.
async fn read_owner(
    pod: &Pod,
    namespace: Option<&str>,
    settings: &Settings,
) -> Result<Option<Value>, String> {
    let Some((kind, name)) = settings.policy.workloads.owner_to_read(pod) else { return Ok(None) };
    // Boxed, so that the many reviews that read nothing do not carry its state.
    let found = Box::pin(settings.owners.get(kind, namespace.unwrap_or_default(), &name)).await;
    found.map_err(|error| {
        format!("its domain rests on the {} {name:?}, which cannot be read: {error:#}", kind.name)
    })
}

/// An error that the workload already had must not stand in the way of scaling or deleting it. Nor must one that a
/// controller has copied from such a workload.
fn judge(request: &Request<OfAny>, Settings { policy, .. }: &Settings) -> Response {
    let Findings { errors, mut warnings } = check(&request.object.0, policy);
    let earlier = if errors.is_empty() { Vec::new() } else { check(&request.old_object.0, policy).errors };
    warnings.extend(check_update(&request.old_object.0, &request.object.0, policy));
    let is_copy = controller(&request.object.0).is_some();
    let (old, new): (Vec<_>, Vec<_>) = errors
        .into_iter()
        .partition(|error| is_copy || earlier.iter().any(|old| old.problem == error.problem));
    warnings.extend(old.iter().map(ToString::to_string));
    let new: Vec<_> = new.iter().map(ToString::to_string).collect();
    if !new.is_empty() || !warnings.is_empty() {
        info!(
            uid = request.uid,
            namespace = request.namespace,
            refused = new.first(),
            warned = warnings.first(),
            "check"
        );
    }
    if new.is_empty() { allow(Mutation { warnings, ..Mutation::default() }) } else { refuse(&new.join("; ")) }
}

fn refuse(message: &str) -> Response {
    Response { status: Some(json!({"code": 400, "message": message})), ..Response::default() }
}

fn allow(Mutation { patch, warnings, .. }: Mutation) -> Response {
    let patch = (!patch.is_empty()).then(|| BASE64_STANDARD.encode(to_json(&patch)));
    Response {
        allowed: true,
        patch_type: patch.as_ref().map(|_| "JSONPatch"),
        patch,
        warnings,
        ..Response::default()
    }
}
