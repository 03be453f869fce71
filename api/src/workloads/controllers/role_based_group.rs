use serde_json::{Value, json};

use crate::intent::GangScope;
use crate::workloads::controller::Controller;
use crate::workloads::facts::{PodFacts, count, items, overlaid, role, text, within};
use crate::workloads::{Position, Role};

const OWN_WORKLOAD: &str = "workloads.x-k8s.io/v1alpha2/RoleInstanceSet";

/// Each instance of a role with several Pods is a replica. A role that runs as another kind, such as a
/// LeaderWorkerSet, is a workload of that kind.
pub struct RoleBasedGroup;

impl Controller for RoleBasedGroup {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let instance = pod.owner("workloads.x-k8s.io", "RoleInstance")?;
        let in_role = Position {
            unit: pod.text("rbg.workloads.x-k8s.io/role-name"),
            ..within(pod.tag("rbg.workloads.x-k8s.io/group-name")?)
        };
        let index = "rbg.workloads.x-k8s.io/role-instance-index";
        // Only the Pod of a standalone role has its instance's name.
        if pod.name() == instance {
            return Some(Position { ordinal: pod.number(index), ..in_role });
        }
        Some(Position {
            replica: pod.tag(index).unwrap_or(instance).to_owned(),
            role: pod.text("rbg.workloads.x-k8s.io/component-name"),
            ordinal: pod.number("rbg.workloads.x-k8s.io/component-id"),
            ..in_role
        })
    }

    fn gang(&self) -> GangScope {
        GangScope::Replica
    }

    fn roles(&self, group: &Value) -> Vec<Role> {
        let runs_instances = |it: &&Value| {
            ["", OWN_WORKLOAD]
                .contains(&text(&it["annotations"]["rbg.workloads.x-k8s.io/role-workload-type"]))
        };
        let roles = items(&group["spec"]["roles"]).filter(runs_instances).flat_map(|spec| {
            let unit = text(&spec["name"]);
            components(group, spec).into_iter().map(move |it| Role { unit: unit.to_owned(), ..it })
        });
        roles.collect()
    }

    fn replica_name(&self, _: &Value, role: &Role, number: u32) -> String {
        if role.name.is_empty() { String::new() } else { number.to_string() }
    }

    fn is_staged(&self, group: &Value) -> bool {
        items(&group["spec"]["roles"])
            .any(|it| it["dependencies"].is_array() || it["podManagementPolicy"] == "OrderedReady")
    }
}

fn components(group: &Value, spec: &Value) -> Vec<Role> {
    let replicas = count(&spec["replicas"], 1);
    if let Some(pattern) = spec.get("standalonePattern") {
        return vec![role("", &template_of(group, pattern), replicas)];
    }
    let Some(pattern) = spec.get("leaderWorkerPattern") else {
        let components = items(&spec["customComponentsPattern"]["components"]).map(|it| {
            let own = json!({"metadata": {"labels": it["labels"], "annotations": it["annotations"]}});
            let template = overlaid(it["template"].clone(), &own);
            Role { replicas, ..role(text(&it["name"]), &template, count(&it["size"], 1)) }
        });
        return components.collect();
    };
    let part = |name: &str, pods| {
        let template = overlaid(template_of(group, pattern), &pattern[format!("{name}TemplatePatch")]);
        Role { replicas, ..role(name, &template, pods) }
    };
    vec![part("leader", 1), part("worker", count(&pattern["size"], 1).saturating_sub(1))]
}

fn template_of(group: &Value, pattern: &Value) -> Value {
    let reference = &pattern["templateRef"];
    let shared = items(&group["spec"]["roleTemplates"]).find(|it| it["name"] == reference["name"]);
    overlaid(shared.unwrap_or(pattern)["template"].clone(), &reference["patch"])
}
