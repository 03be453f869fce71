//! Short ways to read Pods and owners, for the controllers.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::Value;

use super::templates::group_of;
use super::{Exclusive, Numbering, Position, Role, WorkloadId};

pub(super) const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
pub(super) const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

/// The only variables of a container that are read.
pub(crate) const SIZE_VARIABLES: [&str; 3] = ["MASTER_ADDR", "PET_NNODES", "GROVE_PCSG_TEMPLATE_NUM_PODS"];

pub(super) struct PodFacts<'a>(pub &'a Pod);

impl<'a> PodFacts<'a> {
    /// A label, or else an annotation: controllers use both for the same keys.
    pub fn tag(&self, key: &str) -> Option<&'a str> {
        let metadata = &self.0.metadata;
        [&metadata.labels, &metadata.annotations]
            .into_iter()
            .flatten()
            .find_map(|map| map.get(key))
            .map(|v| &**v)
    }

    pub fn text(&self, key: &str) -> String {
        self.tag(key).unwrap_or_default().to_owned()
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        self.tag(key)?.parse().ok()
    }

    pub fn env(&self, name: &str) -> Option<&'a str> {
        debug_assert!(SIZE_VARIABLES.contains(&name), "{name} would be skimmed off");
        let containers = self.0.spec.iter().flat_map(|spec| &spec.containers);
        containers.flat_map(|c| c.env.iter().flatten()).find(|var| var.name == name)?.value.as_deref()
    }

    pub fn env_number(&self, name: &str) -> Option<u32> {
        self.env(name)?.parse().ok()
    }

    pub fn name(&self) -> &'a str {
        let metadata = &self.0.metadata;
        [&metadata.name, &metadata.generate_name]
            .into_iter()
            .flatten()
            .find(|n| !n.is_empty())
            .map_or("", |n| n)
    }

    pub fn controller(&self) -> Option<&'a OwnerReference> {
        self.0.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
    }

    pub fn owner(&self, group: &str, kind: &str) -> Option<&'a str> {
        self.controller()
            .filter(|owner| owner.kind == kind && group_of(&owner.api_version) == group)
            .map(|owner| owner.name.as_str())
    }
}

/// The Pod's controller, which may be part of a larger workload.
pub fn controller_of(pod: &Pod) -> Option<WorkloadId> {
    let OwnerReference { api_version, kind, name, .. } = PodFacts(pod).controller()?;
    Some(WorkloadId { group: group_of(api_version).to_owned(), kind: kind.clone(), name: name.clone() })
}

pub(super) fn within(workload: &str) -> Position {
    Position {
        workload: WorkloadId { name: workload.to_owned(), ..WorkloadId::default() },
        ..Position::default()
    }
}

/// A role with one replica. A template that cannot be read has no annotation, and so counts for nothing.
pub(super) fn role(name: &str, template: &Value, pods: u32) -> Role {
    let template = Deserialize::deserialize(template).unwrap_or_default();
    let numbering = Numbering { ordinals: pods, ..Numbering::default() };
    Role { name: name.to_owned(), template, pods, numbering, replicas: 1, ..Role::default() }
}

/// A template with a strategic merge patch, as far as placement goes: list items with a name are merged by it.
pub(super) fn overlaid(base: Value, patch: &Value) -> Value {
    match (base, patch) {
        (base, Value::Null) => base,
        (Value::Object(mut base), Value::Object(patch)) => {
            for (key, value) in patch {
                let merged = overlaid(base.remove(key).unwrap_or_default(), value);
                base.insert(key.clone(), merged);
            }
            base.into()
        }
        (Value::Array(mut base), Value::Array(patch)) if patch.iter().all(|it| it["name"].is_string()) => {
            for item in patch {
                match base.iter_mut().find(|it| it["name"] == item["name"]) {
                    Some(old) => *old = overlaid(old.take(), item),
                    None => base.push(item.clone()),
                }
            }
            base.into()
        }
        (_, patch) => patch.clone(),
    }
}

/// The rule that an annotation of this object asks for, if it has that.
pub(super) fn exclusive(object: &Value, annotation: &str, label: &'static str) -> Option<Exclusive> {
    let key = object["metadata"]["annotations"][annotation].as_str().filter(|key| !key.is_empty())?;
    Some(Exclusive { topology_key: key.to_owned(), label, subgroup_size: None })
}

pub(super) fn count(value: &Value, default: u32) -> u32 {
    value.as_u64().map_or(default, |number| u32::try_from(number).unwrap_or(u32::MAX))
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Whether an owner is going to make no Pods.
pub(super) fn is_at_rest(object: &Value) -> bool {
    let ended = |condition: &Value| {
        condition["status"] == "True"
            && matches!(
                text(&condition["type"]),
                "Complete" | "Completed" | "Succeeded" | "Failed" | "SuccessCriteriaMet" | "FailureTarget"
            )
    };
    object["metadata"]["deletionTimestamp"].is_string()
        || object["spec"]["suspend"] == true
        || object["spec"]["runPolicy"]["suspend"] == true
        || items(&object["status"]["conditions"]).any(ended)
}
