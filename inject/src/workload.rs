//! The changes to one workload.

use cliquet_admission::Policy;
use cliquet_admission::check::{check, index_in};
use cliquet_admission::template::{has_joined, join, leave};
use cliquet_api::containers::channel_containers;
use cliquet_api::domain::domain_name;
use cliquet_api::intent::{BadAnnotation, Intent, Scope, is_our_key};
use cliquet_api::names::POD_CLAIM;
use cliquet_api::names::annotation::{INDEX, SCOPE, SEGMENT_SIZE};
use cliquet_api::workloads::templates::{Template, describe, field_name};
use cliquet_api::workloads::{Position, WorkloadKind};
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Outcome {
    /// The names of the domains that it now claims from.
    pub domains: Vec<String>,
    /// The other claim templates that those same Pods name.
    pub other_templates: Vec<String>,
    pub warnings: Vec<String>,
}

pub(crate) fn inject(object: &mut Value, policy: &Policy) -> Result<Outcome, String> {
    let (subject, mut outcome) = (describe(object), Outcome::default());
    let Some(kind) = policy.workloads.kind_of(object).filter(|kind| !kind.is_assembled()) else {
        outcome.warnings.extend(index_in(object).map(|place| {
            format!("{subject} has {INDEX} in {place}, but no Pod template that inject knows; its Pods get a channel only from the webhook")
        }));
        return Ok(outcome);
    };
    let templates = kind.templates(object);
    templates.iter().for_each(|template| quote_annotations(object, template));
    if let Some(error) = check(object, policy).errors.pop() {
        return Err(error.to_string());
    }
    for template in &templates {
        edit(object, kind, template, policy, &mut outcome)
            .map_err(|problem| format!("{subject}: {problem}"))?;
    }
    outcome.warnings.extend(check(object, policy).warnings);
    Ok(outcome)
}

fn quote_annotations(object: &mut Value, template: &Template) {
    let all =
        object.pointer_mut(&template.annotations()).and_then(Value::as_object_mut).into_iter().flatten();
    for (_, value) in all.filter(|(key, value)| is_our_key(key) && (value.is_number() || value.is_boolean()))
    {
        *value = value.to_string().into();
    }
}

fn edit(
    object: &mut Value,
    kind: &WorkloadKind,
    template: &Template,
    policy: &Policy,
    outcome: &mut Outcome,
) -> Result<(), String> {
    let placed = |error: BadAnnotation| format!("in {}, {error}", field_name(&template.annotations()));
    let (raw, intent) = (template.pod(object), template.intent(object).map_err(placed)?);
    if intent.is_none() && !has_joined(&raw) {
        return Ok(());
    }
    let pod = template.read(object)?;
    let spec = pod.spec.clone().unwrap_or_default();
    let containers =
        intent.as_ref().map(|intent| channel_containers(&spec, intent)).transpose().map_err(placed)?;
    let Some((intent, containers)) = intent.zip(containers).filter(|(_, containers)| !containers.is_empty())
    else {
        if has_joined(&raw) {
            store(object, template, leave(raw));
        }
        return Ok(());
    };
    let position = if kind.name == "Pod" {
        Ok(policy.workloads.position_of(&pod))
    } else {
        sole_position(object, kind, &intent)
    };
    let domain = position.and_then(|position| domain_name(&intent, &position)).map_err(placed)?;
    if spec.node_name.as_ref().is_some_and(|node| !node.is_empty()) {
        let subject = describe(object);
        outcome.warnings.push(format!("{subject}: a Pod with a nodeName starts only with the webhook, as no scheduler allocates its claim"));
    }
    store(object, template, join(raw, &domain, &containers, kind.name == "DaemonSet"));
    let others = spec.resource_claims.iter().flatten().filter(|claim| claim.name != POD_CLAIM);
    outcome.other_templates.extend(others.filter_map(|claim| claim.resource_claim_template_name.clone()));
    outcome.domains.push(domain);
    Ok(())
}

/// Stands for every Pod of a template, as far as the name of their domain goes.
fn sole_position(object: &Value, kind: &WorkloadKind, intent: &Intent) -> Result<Position, BadAnnotation> {
    let refuse = |key, value: &str, why: &str| {
        Err(BadAnnotation::new(
            key,
            value,
            format!("{why}, and a template can name only one domain; leave this workload to the webhook"),
        ))
    };
    let name = object["metadata"]["name"].as_str().filter(|_| !kind.makes_workloads).unwrap_or_default();
    let has_replicas = !["", "apps", "batch"].contains(&kind.group);
    match (intent.segment_size, intent.scope) {
        (Some(size), _) => refuse(SEGMENT_SIZE, &size.to_string(), "each segment needs its own"),
        (_, Scope::Replica) if has_replicas || name.is_empty() => {
            refuse(SCOPE, "replica", "each replica needs its own")
        }
        (_, Scope::Workload) if name.is_empty() => {
            refuse(SCOPE, "workload", "its workloads have no names yet")
        }
        _ => Ok(Position { workload: kind.id(name), ..Position::default() }),
    }
}

fn store(object: &mut Value, template: &Template, mut pod: Value) {
    if let Some(spec) = object.pointer_mut(&template.spec) {
        *spec = pod["spec"].take();
    }
    if let Some(metadata) = object.pointer_mut(&template.metadata).and_then(Value::as_object_mut) {
        match pod["metadata"]["labels"].take() {
            Value::Null => metadata.remove("labels"),
            labels => metadata.insert("labels".to_owned(), labels),
        };
    }
}
