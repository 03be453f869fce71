//! Finds mistakes in a workload, which would otherwise show only once its controller makes Pods.

use std::fmt;

use cliquet_api::containers::{all_containers, channel_containers, has_template_claim, requests_gpu};
use cliquet_api::driver::Driver;
use cliquet_api::eviction::cure_for_fatal_eviction;
use cliquet_api::intent::{BadAnnotation, Intent, RecoveryPolicy, excerpt};
use cliquet_api::names::annotation::{INDEX, PLACEMENT, RECOVERY, SEGMENT_SIZE};
use cliquet_api::workloads::WorkloadKind;
use cliquet_api::workloads::templates::{Template, children, describe, field_name};
use serde_json::Value;

use crate::Policy;
use crate::gang_limit::check_gang_size;
use crate::misplaced::misplaced;
use crate::mutate::no_container_qualifies;
use crate::nvidia::small_pod_warning;
use crate::placement::route;

/// With the value 1, NCCL counts on multi-node NVLink.
const NCCL_SWITCH: &str = "NCCL_MNNVL_ENABLE";

/// What is wrong with a workload. Each sentence starts with its kind and name.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    /// Why its Pods would be refused, or would run with no channel although one was asked for.
    pub errors: Vec<Mistake>,
    /// Why they may not get the channel that their author expects.
    pub warnings: Vec<String>,
}

/// An error in a workload.
#[derive(Debug, PartialEq)]
pub struct Mistake {
    /// What is wrong. It stays the same for as long as that does.
    pub problem: String,
    /// What to do, if that does not follow from it. It changes with the rest of the workload.
    pub cure: Option<String>,
}

impl fmt::Display for Mistake {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.problem)?;
        self.cure.iter().try_for_each(|cure| write!(out, "; {cure}"))
    }
}

/// Checks a manifest. One of a kind that Cliquet does not know has no findings.
pub fn check(object: &Value, policy: &Policy) -> Findings {
    let mut findings = Findings::default();
    let Some(kind) = policy.workloads.kind_of(object) else { return findings };
    let (templates, subject) = (kind.templates(object), describe(object));
    let too_large = check_gang_size(kind, object, policy).err();
    findings
        .errors
        .extend(too_large.map(|error| Mistake { problem: format!("{subject}: {error}"), cure: None }));
    if kind.is_assembled() {
        findings.errors.extend(check_roles(kind, object, &subject));
        return findings;
    }
    for template in &templates {
        match check_template(kind, object, template, policy) {
            Ok(warnings) => findings.warnings.extend(warnings.iter().map(|it| format!("{subject}: {it}"))),
            Err(error) => findings.errors.push(Mistake {
                problem: format!("{subject}: in {}, {error}", field_name(&template.annotations())),
                cure: None,
            }),
        }
    }
    findings.errors.extend(
        misplaced(object, &templates)
            .into_iter()
            .map(|(problem, cure)| Mistake { problem: format!("{subject}: {problem}"), cure: Some(cure) }),
    );
    findings
}

/// It returns the warnings.
fn check_template(
    kind: &WorkloadKind,
    object: &Value,
    template: &Template,
    policy: &Policy,
) -> Result<Vec<String>, BadAnnotation> {
    let (pod, intent) = (template.read(object).ok(), template.intent(object)?);
    let spec = pod.as_ref().and_then(|pod| pod.spec.as_ref());
    let Some(intent) = intent else {
        let mut warnings = Vec::from_iter(doubt(object, template, None));
        if spec.is_some_and(has_template_claim) {
            let annotations = template.our_annotations(object)?;
            let verdict = Intent::parse_hand_written(Some(&annotations))
                .and_then(|intent| survives_recovery(kind, object, template, &intent));
            // Whether its namespace has opted in does not show here.
            match verdict {
                Err(error) if !annotations.contains_key(PLACEMENT) => warnings.push(error.to_string()),
                verdict => verdict?,
            }
        }
        return Ok(warnings);
    };
    can_be_split(kind, object, &intent)?;
    survives_recovery(kind, object, template, &intent)?;
    let joining = spec.filter(|it| channel_containers(it, &intent).is_ok_and(|all| !all.is_empty()));
    if let Some((pod, spec)) = pod.as_ref().zip(joining) {
        route(pod, spec, &intent, policy)?;
    }
    let waste = joining.filter(|_| policy.driver == Driver::Nvidia).and_then(small_pod_warning);
    Ok(waste.into_iter().chain(doubt(object, template, Some(intent))).collect())
}

/// An annotation may reach an assembled Pod from many places, so none is taken for misplaced.
fn check_roles(kind: &WorkloadKind, object: &Value, subject: &str) -> Vec<Mistake> {
    let errors = kind.roles_when_running(object).into_iter().filter_map(|role| {
        let mut annotations = role.template.metadata?.annotations?;
        // A workflow's controller fills these in, and its Pods are checked then.
        annotations.retain(|_, value| !value.contains("{{"));
        let error = Intent::parse(Some(&annotations)).err()?;
        let part = [role.unit, role.name].into_iter().find(|name| !name.is_empty());
        let part = part.map(|name| format!(" for {}", excerpt(&name))).unwrap_or_default();
        Some(Mistake { problem: format!("{subject}: in its Pods{part}, {error}"), cure: None })
    });
    errors.collect()
}

fn survives_recovery(
    kind: &WorkloadKind,
    object: &Value,
    template: &Template,
    intent: &Intent,
) -> Result<(), BadAnnotation> {
    let evicting = intent.recovery.filter(|it| *it != RecoveryPolicy::Wait);
    match evicting.zip(cure_for_fatal_eviction(kind, object, template)) {
        Some((policy, cure)) => {
            Err(BadAnnotation::new(RECOVERY, policy, format!("an eviction would fail the workload; {cure}")))
        }
        None => Ok(()),
    }
}

/// The first field of a manifest that has the index as a key.
pub fn index_in(object: &Value) -> Option<String> {
    fn search(pointer: &str, value: &Value) -> Option<String> {
        if value.get(INDEX).is_some() {
            return Some(field_name(pointer));
        }
        children(pointer, value).into_iter().find_map(|(pointer, child)| search(&pointer, child))
    }
    search("/metadata", &object["metadata"]).or_else(|| search("/spec", &object["spec"]))
}

fn can_be_split(kind: &WorkloadKind, object: &Value, intent: &Intent) -> Result<(), BadAnnotation> {
    let has_ordinals = match (kind.group, kind.name) {
        ("apps", "Deployment" | "ReplicaSet" | "DaemonSet") | ("", "ReplicationController") => false,
        ("batch", "Job") => object["spec"]["completionMode"] == "Indexed",
        ("batch", "CronJob") => object["spec"]["jobTemplate"]["spec"]["completionMode"] == "Indexed",
        _ => true,
    };
    match intent.segment_size.filter(|_| !has_ordinals) {
        Some(size) => Err(BadAnnotation::new(SEGMENT_SIZE, size, "its Pods have no ordinal to split by")),
        None => Ok(()),
    }
}

/// Containers are only a matter for warnings, since another webhook may add one to the Pods.
fn doubt(object: &Value, template: &Template, intent: Option<Intent>) -> Option<String> {
    let (spec, place) = (template.read(object).ok()?.spec?, field_name(&template.annotations()));
    let Some(intent) = intent else {
        let raw = object.pointer(&template.spec)?;
        let lists = ["initContainers", "containers"].into_iter().filter_map(|list| raw[list].as_array());
        let (container, _) = all_containers(&spec)
            .zip(lists.flatten())
            .find(|(typed, raw)| requests_gpu(typed) && expects_nvlink(raw))?;
        return spec.resource_claims.iter().all(Vec::is_empty).then(|| {
            format!(
                "container {:?} sets {NCCL_SWITCH}=1 but gets no IMEX channel; add {INDEX} to {place}",
                container.name
            )
        });
    };
    match channel_containers(&spec, &intent) {
        Ok(containers) => containers
            .is_empty()
            .then(|| format!("in {}, {}", field_name(&template.spec), no_container_qualifies())),
        Err(error) => Some(format!("in {place}, {error}")),
    }
}

fn expects_nvlink(container: &Value) -> bool {
    let last =
        container["env"].as_array().into_iter().flatten().rfind(|variable| variable["name"] == NCCL_SWITCH);
    last.is_some_and(|variable| variable["value"] == "1")
}
