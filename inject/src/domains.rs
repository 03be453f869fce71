//! Keeps one ComputeDomain for each domain that the workloads name.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_admission::Policy;
use cliquet_api::domain::generated_domain;
use cliquet_api::intent::excerpt;
use cliquet_api::names::annotation::INJECTED_FOR;
use cliquet_api::workloads::templates::{describe, group_of};
use serde_json::{Value, json};

use crate::{Error, Manifest, Output, workload};

/// A namespace, which may be empty, and a name.
type Key = (String, String);

/// Gives each annotated Pod template its claim, and adds the ComputeDomains.
///
/// What an earlier call added and is no longer asked for is taken out, and all else is left as it is.
/// `namespace` is the one that objects without their own will be applied to, if that is known.
pub fn inject(manifests: Vec<Manifest>, namespace: Option<&str>) -> Result<Output, Error> {
    let key = |object: &Value, name: &str| -> Key {
        let own = object["metadata"]["namespace"].as_str().filter(|it| !it.is_empty());
        (own.or(namespace).unwrap_or_default().to_owned(), name.to_owned())
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (earlier, manifests): (Vec<_>, Vec<_>) =
        manifests.into_iter().partition(|it| is_injected_domain(&it.object));
    let mut earlier: BTreeMap<_, _> = earlier
        .into_iter()
        .map(|it| (key(&it.object, &text(&it.object["metadata"]["name"])), it.object))
        .collect();
    let hand_written = |field: &str| -> BTreeSet<Key> {
        let domains = manifests.iter().map(|it| &it.object).filter(|it| is_domain(it));
        domains.filter_map(|it| Some(key(it, it.pointer(field)?.as_str()?))).collect()
    };
    let (taken_names, taken_templates) =
        (hand_written("/metadata/name"), hand_written("/spec/channel/resourceClaimTemplate/name"));

    let (mut output, mut positions) = (Output::default(), BTreeMap::<Key, usize>::new());
    for Manifest { origin, mut object } in manifests {
        let outcome = workload::inject(&mut object, &Policy::default())
            .map_err(|problem| Error::new(&origin, problem))?;
        let refuse = |problem: String| Err(Error::new(&origin, format!("{}: {problem}", describe(&object))));
        if let Some(second) =
            outcome.other_templates.iter().find(|name| taken_templates.contains(&key(&object, name)))
        {
            return refuse(format!(
                "it has both the index and a channel from the template {}; remove one",
                excerpt(second)
            ));
        }
        for name in &outcome.domains {
            let id = key(&object, name);
            if taken_names.contains(&id) || taken_templates.contains(&id) {
                return refuse(format!(
                    "its domain is {name}, but a hand-written ComputeDomain uses that name; rename it or use another index"
                ));
            }
            let position = *positions.entry(id).or_insert_with_key(|id| {
                output.objects.push(domain(name, &object, earlier.remove(id)));
                output.objects.len() - 1
            });
            let kinds = &mut output.objects[position]["metadata"]["annotations"][INJECTED_FOR];
            let (before, own) = (text(kinds), text(&object["kind"]));
            let all: BTreeSet<_> = before.split(',').filter(|it| !it.is_empty()).chain([&*own]).collect();
            *kinds = Vec::from_iter(all).join(",").into();
        }
        output.warnings.extend(outcome.warnings.into_iter().map(|warning| format!("{origin}: {warning}")));
        output.objects.push(object);
    }
    let twice = positions.keys().filter(|(namespace, name)| {
        !namespace.is_empty() && positions.contains_key(&(String::new(), name.clone()))
    });
    output.warnings.extend(twice.map(|(namespace, name)| {
        format!("{name} is named both in namespace {} and with none; if those are the same, say so with --namespace", excerpt(namespace))
    }));
    Ok(output)
}

/// The same for a cluster that has Cliquet, whose allocator makes the ComputeDomains. It refuses nothing.
///
/// Helm takes an object for its release alone, and only if it does not exist yet. A domain is shared with hooks and other
/// releases, and lasts as long as its Pods, so it cannot be such an object. What cannot be injected is left to the webhook.
pub fn inject_without_domains(manifests: Vec<Manifest>) -> Output {
    let mut output = Output::default();
    for Manifest { origin, object } in manifests.into_iter().filter(|it| !is_injected_domain(&it.object)) {
        let mut changed = object.clone();
        let (object, warnings) = match workload::inject(&mut changed, &Policy::default()) {
            // The webhook rewrites a Pod's claim, and an upgrade that wrote it back would be refused.
            Ok(outcome) if object["kind"] == "Pod" => (object, outcome.warnings),
            // Kueue admits no workload whose claim template is missing, and that comes only with a Pod.
            Ok(outcome) if !object["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].is_null() => {
                (object, outcome.warnings)
            }
            Ok(outcome) => (changed, outcome.warnings),
            Err(problem) => (object, vec![format!("left as it is: {problem}")]),
        };
        output.warnings.extend(warnings.into_iter().map(|warning| format!("{origin}: {warning}")));
        output.objects.push(object);
    }
    output
}

fn is_injected_domain(object: &Value) -> bool {
    is_domain(object) && object["metadata"]["annotations"][INJECTED_FOR].is_string()
}

fn is_domain(object: &Value) -> bool {
    object["kind"] == "ComputeDomain"
        && object["apiVersion"].as_str().map(group_of) == Some("resource.nvidia.com")
}

/// One from an earlier call is kept, with whatever other tools have added to it.
fn domain(name: &str, workload: &Value, earlier: Option<Value>) -> Value {
    let mut domain = earlier.unwrap_or_else(|| {
        let mut new = generated_domain(name);
        if let Some(namespace) = workload["metadata"]["namespace"].as_str().filter(|it| !it.is_empty()) {
            new["metadata"]["namespace"] = json!(namespace);
        }
        new
    });
    domain["metadata"]["annotations"][INJECTED_FOR] = json!("");
    domain
}
