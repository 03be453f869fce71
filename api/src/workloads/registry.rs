//! The kinds of workload that one installation knows.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::facts::PodFacts;
use super::table::{BUILT_IN, other_position};
use super::templates::group_of;
use super::{Position, Role, WorkloadId, WorkloadKind};

/// It is made once, when a program starts, and handed to all that needs it. The default has the built-in kinds.
#[derive(Clone, Copy, Debug)]
pub struct Registry(&'static [WorkloadKind]);

impl Default for Registry {
    fn default() -> Self {
        Self(BUILT_IN)
    }
}

impl Registry {
    /// Every kind. The first that recognises a Pod has it.
    pub fn all(self) -> impl Iterator<Item = &'static WorkloadKind> {
        self.0.iter()
    }

    /// Those from whose objects the size of a group is read.
    pub fn sized(self) -> impl Iterator<Item = &'static WorkloadKind> {
        self.all().filter(|kind| kind.is_sized())
    }

    /// The kind of this group and name.
    pub fn get(self, group: &str, name: &str) -> Option<&'static WorkloadKind> {
        self.all().find(|kind| (kind.group, kind.name) == (group, name))
    }

    /// The kind of a manifest.
    pub fn kind_of(self, object: &Value) -> Option<&'static WorkloadKind> {
        self.get(group_of(object["apiVersion"].as_str()?), object["kind"].as_str()?)
    }

    /// Where a Pod stands. It reads only the Pod, which at admission may have no name yet.
    pub fn position_of(self, pod: &Pod) -> Position {
        let known = self.all().find_map(|kind| {
            let position = (kind.controller?.position)(&PodFacts(pod))?;
            Some(Position { workload: kind.id(&position.workload.name), ..position })
        });
        known.unwrap_or_else(|| other_position(pod))
    }

    /// Whether the Pods of a role of this kind belong to a larger workload, as those of a JobSet's Job do.
    pub fn is_nested(self, kind: &WorkloadKind, role: &Role) -> bool {
        let pod = Pod { metadata: role.template.metadata.clone().unwrap_or_default(), ..Pod::default() };
        let mut earlier = self.all().take_while(|other| *other != kind).filter_map(|other| other.controller);
        earlier.any(|other| (other.position)(&PodFacts(&pod)).is_some())
    }

    /// Whether a Pod's controller is known to replace one that is deleted. Some, as of workflows, fail instead.
    pub fn replaces_pods(self, controller: &WorkloadId) -> bool {
        const PARTS: [(&str, &str); 3] =
            [("apps", "ReplicaSet"), ("", "ReplicationController"), ("grove.io", "PodClique")];
        PARTS.contains(&(&controller.group, &controller.kind))
            || self.sized().any(|kind| kind.has(controller))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_of_another_group_is_not_taken_for_the_one_of_its_name() {
        let judge = |api_version: &str| {
            let owner = json!({"apiVersion": api_version, "kind": "Job", "name": "j", "uid": "u", "controller": true});
            let labels = json!({"batch.kubernetes.io/job-completion-index": "1"});
            let pod =
                serde_json::from_value(json!({"metadata": {"ownerReferences": [owner], "labels": labels}}));
            let position = Registry::default().position_of(&pod.unwrap());
            (position.ordinal, Registry::default().replaces_pods(&position.workload))
        };
        assert_eq!([judge("batch/v1"), judge("batch.volcano.sh/v1alpha1")], [(Some(1), true), (None, false)]);
    }
}
