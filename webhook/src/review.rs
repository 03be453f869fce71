//! From an AdmissionReview to its answer and its log line.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cliquet_api::workloads::controller_of;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use crate::check::{Findings, check};
use crate::mutate::{Mutation, mutate, prefer};

/// How the webhook is set up.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// Schedulers whose Pods the allocator places; others place their own
    #[arg(long, value_delimiter = ',', value_name = "NAMES", default_value = "default-scheduler")]
    pub schedulers: Vec<String>,
    /// Pod labels to copy into each admission's log line
    #[arg(long, value_delimiter = ',', value_name = "KEYS")]
    pub log_labels: Vec<String>,
}

/// Which of the webhooks was called.
#[derive(Clone, Copy, Debug)]
pub enum Hook {
    /// The one for Pods with the index.
    Mutate,
    /// The one for other Pods, in namespaces that prefer one clique.
    Prefer,
    /// The one that looks for mistakes, and changes nothing.
    Check,
}

/// A body that is not an AdmissionReview of a readable object.
#[derive(Debug, thiserror::Error)]
#[error("not an admission.k8s.io/v1 AdmissionReview: {0}")]
pub struct Malformed(String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review {
    api_version: String,
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    operation: String,
    kind: Kind,
    namespace: Option<String>,
    sub_resource: Option<String>,
    dry_run: Option<bool>,
    #[serde(default)]
    object: Value,
    #[serde(default)]
    old_object: Value,
}

#[derive(Deserialize)]
struct Kind {
    #[serde(default)]
    group: String,
    kind: String,
}

impl Request {
    fn creates_pod(&self) -> bool {
        let is_whole = self.sub_resource.as_deref().unwrap_or_default().is_empty();
        self.operation == "CREATE" && self.kind.group.is_empty() && self.kind.kind == "Pod" && is_whole
    }
}

/// Answers one review. Only the creation of a Pod is ever changed.
pub fn answer(body: &[u8], hook: Hook, settings: &Settings) -> Result<Value, Malformed> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let Review { api_version, mut request } =
        serde_json::from_slice(body).map_err(|error| Malformed(error.to_string()))?;
    if api_version != "admission.k8s.io/v1" {
        return Err(Malformed(format!("its apiVersion is {api_version:?}")));
    }
    let mut response = match hook {
        Hook::Check => judge(&request),
        _ if request.creates_pod() => admit(&mut request, hook, settings)?,
        _ => allow(Mutation::default()),
    };
    response["uid"] = json!(request.uid);
    Ok(json!({"apiVersion": api_version, "kind": "AdmissionReview", "response": response}))
}

fn admit(request: &mut Request, hook: Hook, settings: &Settings) -> Result<Value, Malformed> {
    let raw = request.object.take();
    let pod =
        Pod::deserialize(&raw).map_err(|error| Malformed(format!("request.object is not a Pod: {error}")))?;
    let outcome = match hook {
        Hook::Mutate => mutate(&pod, raw, &request.uid, &settings.schedulers),
        _ => Ok(prefer(&pod, raw)),
    };
    let name = pod.metadata.name.as_deref().filter(|name| !name.is_empty());
    let name = name.or(pod.metadata.generate_name.as_deref()).unwrap_or_default();
    let owner = controller_of(&pod).map(|owner| format!("{}/{}", owner.kind, owner.name));
    let labels = pod.metadata.labels.iter().flatten().filter(|(key, _)| settings.log_labels.contains(key));
    info!(
        uid = request.uid,
        namespace = request.namespace,
        pod = name,
        owner,
        domain = outcome.as_ref().ok().and_then(|mutation| mutation.domain.as_deref()),
        labels = %json!(labels.collect::<BTreeMap<_, _>>()),
        dry_run = request.dry_run.unwrap_or_default(),
        changes = outcome.as_ref().ok().map(|mutation| mutation.patch.len()),
        refused = outcome.as_ref().err().map(ToString::to_string),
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

/// An error that the workload already had must not stand in the way of scaling or deleting it.
fn judge(request: &Request) -> Value {
    let Findings { errors, mut warnings } = check(&request.object);
    let earlier = if errors.is_empty() { Vec::new() } else { check(&request.old_object).errors };
    let (old, new): (Vec<_>, Vec<_>) = errors.into_iter().partition(|error| earlier.contains(error));
    warnings.extend(old);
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

fn refuse(message: &str) -> Value {
    json!({"allowed": false, "status": {"code": 400, "message": message}})
}

fn allow(mutation: Mutation) -> Value {
    let mut response = json!({"allowed": true});
    if !mutation.patch.is_empty() {
        response["patchType"] = json!("JSONPatch");
        response["patch"] = json!(BASE64_STANDARD.encode(json!(mutation.patch).to_string()));
    }
    if !mutation.warnings.is_empty() {
        response["warnings"] = json!(mutation.warnings);
    }
    response
}
