//! Finds and reads the Pod templates of a manifest.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Map, Value, json};

use crate::intent::{BadAnnotation, Intent, excerpt, is_our_key};
use crate::names::annotation::INDEX;

/// The API group of an `apiVersion`.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// An object's kind and name, fit for a terminal.
pub fn describe(object: &Value) -> String {
    let name = ["name", "generateName"]
        .into_iter()
        .filter_map(|key| object["metadata"][key].as_str())
        .find(|it| !it.is_empty());
    let kind: String = object["kind"].as_str().unwrap_or("object").chars().take(100).collect();
    format!("{} {}", kind.escape_debug(), excerpt(name.unwrap_or_default()))
}

/// The reference to an object's controller.
pub fn controller(object: &Value) -> Option<&Value> {
    object["metadata"]["ownerReferences"].as_array()?.iter().find(|owner| owner["controller"] == true)
}

/// A JSON pointer as kubectl would write the field.
pub fn field_name(pointer: &str) -> String {
    let tokens = pointer.split('/').skip(1).map(|token| match token.parse::<usize>() {
        Ok(position) => format!("[{position}]"),
        Err(_) => format!(".{}", token.replace("~1", "/").replace("~0", "~").escape_debug()),
    });
    tokens.collect::<String>().trim_start_matches('.').to_owned()
}

/// The members of an object or the items of a list, each with its JSON pointer.
pub fn children<'a>(pointer: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
    let members = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, it)| (key.replace('~', "~0").replace('/', "~1"), it));
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(position, it)| (position.to_string(), it));
    members.chain(items).map(|(token, child)| (format!("{pointer}/{token}"), child)).collect()
}

/// Where one Pod template is, as JSON pointers into its object.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// The object that holds `labels` and `annotations`. It may not exist.
    pub metadata: String,
    /// The Pod spec.
    pub spec: String,
}

impl Template {
    pub(super) fn at(spec: String) -> Self {
        // Grove has labels and annotations on the clique itself.
        let in_grove = spec.strip_suffix("/spec/podSpec").map(str::to_owned);
        Self {
            metadata: in_grove.unwrap_or_else(|| format!("{}metadata", spec.trim_end_matches("spec"))),
            spec,
        }
    }

    /// The pointer to its annotations.
    pub fn annotations(&self) -> String {
        format!("{}/annotations", self.metadata)
    }

    /// It as a Pod, with nothing left out of its spec.
    pub fn pod(&self, object: &Value) -> Value {
        let metadata = object.pointer(&self.metadata).unwrap_or(&Value::Null);
        let kept = ["name", "generateName", "ownerReferences", "labels", "annotations"];
        json!({"metadata": only(metadata, &kept), "spec": object.pointer(&self.spec)})
    }

    /// What its annotations ask for, or `None` without the index.
    pub fn intent(&self, object: &Value) -> Result<Option<Intent>, BadAnnotation> {
        match object.pointer(&self.annotations()).and_then(|all| all.get(INDEX)) {
            Some(_) => Intent::parse(Some(&self.our_annotations(object)?)),
            None => Ok(None),
        }
    }

    /// Those of its annotations that Cliquet reads.
    pub fn our_annotations(&self, object: &Value) -> Result<BTreeMap<String, String>, BadAnnotation> {
        let all = object.pointer(&self.annotations()).and_then(Value::as_object).into_iter().flatten();
        let ours = all.filter(|(key, _)| is_our_key(key)).map(|(key, value)| match value {
            Value::String(text) => Ok((key.clone(), text.clone())),
            Value::Null => Ok((key.clone(), String::new())),
            other => Err(BadAnnotation::new(key, other, "it must be a string, in quotes")),
        });
        ours.collect()
    }

    /// The fields that Cliquet's rules read or write. The rest is for Kubernetes to judge.
    pub fn read(&self, object: &Value) -> Result<Pod, String> {
        let mut pod = self.pod(object);
        pod["spec"] = only(
            &pod["spec"],
            &["containers", "initContainers", "resourceClaims", "affinity", "nodeName", "schedulerName"],
        );
        for list in ["containers", "initContainers"] {
            let containers = pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            containers.filter(|it| it.is_object()).for_each(|it| *it = only(it, &["name", "resources"]));
        }
        for map in ["labels", "annotations"] {
            if let Some(all) = pod["metadata"].get_mut(map).and_then(Value::as_object_mut) {
                all.retain(|_, value| value.is_string());
            }
        }
        drop_nulls(&mut pod);
        if object.pointer(&self.metadata).is_some_and(|it| !it.is_object() && !it.is_null()) {
            return Err(format!("{} is not a mapping", field_name(&self.metadata)));
        }
        serde_path_to_error::deserialize(&pod).map_err(|error| {
            let path = error.path().to_string();
            let (part, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
            let parent = field_name(if part == "spec" { &self.spec } else { &self.metadata });
            let reason: String = error.inner().to_string().chars().take(200).collect();
            format!("{parent}{}: {reason}", rest.escape_debug())
        })
    }
}

fn only(object: &Value, keys: &[&str]) -> Value {
    let kept = keys.iter().filter_map(|key| Some(((*key).to_owned(), object.get(key)?.clone())));
    kept.collect::<Map<_, _>>().into()
}

/// Helm writes a null for a value that is not set, and Kubernetes takes it as absent.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            drop_nulls(member);
            !member.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
