use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::intent::GangScope;
use crate::workloads::controller::Controller;
use crate::workloads::facts::{PodFacts, count, items, overlaid, role, text, within};
use crate::workloads::{Position, Role};

/// Each run of a step or task is a replica, and the items of its loop are its Pods.
pub struct Workflow;

impl Controller for Workflow {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let workflow = pod.owner("argoproj.io", "Workflow")?;
        let node = Node::parse(workflow, pod.tag("workflows.argoproj.io/node-name")?);
        let (unit, replica) = (node.step.to_owned(), node.parent.to_owned());
        Some(Position { unit, replica, ordinal: Some(node.item), ..within(workflow) })
    }

    fn gang(&self) -> GangScope {
        GangScope::Replica
    }

    fn roles(&self, workflow: &Value) -> Vec<Role> {
        // One that refers to a WorkflowTemplate has the whole in its status.
        let spec = workflow["status"].get("storedWorkflowTemplateSpec").unwrap_or(&workflow["spec"]);
        let templates = BTreeMap::from_iter(items(&spec["templates"]).map(|it| (text(&it["name"]), it)));
        let (entry, succeeded) = (json!({"template": spec["entrypoint"]}), succeeded_by_step(workflow));
        let calls = templates.values().flat_map(|caller| {
            let steps = items(&caller["steps"]).flat_map(items).chain(items(&caller["dag"]["tasks"]));
            steps.map(|step| (step, count(&caller["parallelism"], u32::MAX)))
        });
        let mut by_step = BTreeMap::<_, Vec<_>>::new();
        for (step, limit) in calls.chain([(&entry, 1)]) {
            let called = templates.get(text(&step["template"]));
            let Some(pod) = called.and_then(|it| pod_of(spec, it)) else { continue };
            // A condition or a semaphore leaves open how many run at once.
            let is_open =
                step["when"].is_string() || called.is_some_and(|it| it["synchronization"].is_object());
            let (unit, total) = (text(&step["name"]), if is_open { 0 } else { loop_length(step) });
            let left = total - succeeded.get(unit).and_then(|done| done.checked_rem(total)).unwrap_or(0);
            let pods = left.min(limit).min(count(&spec["parallelism"], u32::MAX));
            let made = Role { unit: unit.to_owned(), pods, is_on_demand: true, ..role("", &pod, total) };
            by_step.entry(unit).or_default().push(made);
        }
        // A Pod does not show which of two steps of one name it is from.
        by_step.into_values().filter(|alike| alike.len() == 1).flatten().collect()
    }

    fn replaces_pods(&self) -> bool {
        false
    }

    fn is_told_by_pod(&self, _: &PodFacts) -> bool {
        true
    }
}

/// The parts of a name such as `wf[0].outer(1:a)[2].step(3:b)(0)`, which ends in the number of a retry.
#[derive(Debug, PartialEq)]
struct Node<'a> {
    parent: &'a str,
    step: &'a str,
    item: u32,
}

impl<'a> Node<'a> {
    /// Argo takes the parentheses out of an item's text.
    fn parse(workflow: &str, name: &'a str) -> Self {
        let (mut path, mut item) = (name.strip_prefix(workflow).unwrap_or(name), 0);
        while let Some((before, inside)) = path.strip_suffix(')').and_then(|it| it.rsplit_once('(')) {
            item = inside.split_once(':').and_then(|(number, _)| number.parse().ok()).unwrap_or(item);
            path = before;
        }
        let (parent, step) = path.rsplit_once('.').unwrap_or(("", path));
        Self { parent, step, item }
    }
}

fn succeeded_by_step(workflow: &Value) -> BTreeMap<&str, u32> {
    let nodes = workflow["status"]["nodes"].as_object().into_iter().flat_map(|all| all.values());
    let mut counts = BTreeMap::new();
    for node in nodes.filter(|it| it["type"] == "Pod" && it["phase"] == "Succeeded") {
        *counts
            .entry(Node::parse(text(&workflow["metadata"]["name"]), text(&node["name"])).step)
            .or_default() += 1;
    }
    counts
}

/// 0 if it is known only when the step runs.
fn loop_length(step: &Value) -> u32 {
    let Some(sequence) = step.get("withSequence") else {
        let listed = step["withItems"].as_array().map_or(1, Vec::len);
        return if step["withParam"].is_null() { listed.try_into().unwrap_or(u32::MAX) } else { 0 };
    };
    let number = |key: &str| sequence[key].as_i64().or_else(|| text(&sequence[key]).parse().ok());
    let start = sequence.get("start").map_or(Some(0), |_| number("start"));
    let span = || number("end")?.abs_diff(start?).checked_add(1)?.try_into().ok();
    number("count").or_else(span).and_then(|length| length.try_into().ok()).unwrap_or(0)
}

/// `None` for a template that only calls others.
fn pod_of(spec: &Value, template: &Value) -> Option<Value> {
    let main = template.get("container").or(template.get("script"))?;
    let main = overlaid(main.clone(), &json!({"name": "main"}));
    let mut pod = json!({"metadata": overlaid(spec["podMetadata"].clone(), &template["metadata"]), "spec": {"containers": [main]}});
    for field in ["nodeSelector", "affinity", "tolerations", "schedulerName"] {
        pod["spec"][field] = template.get(field).unwrap_or(&spec[field]).clone();
    }
    Some(pod)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_name_gives_the_step_and_item_whatever_retries_and_dots_it_has() {
        for (name, parent, step, item) in [
            ("w.f", "", "", 0),
            ("w.f(2)", "", "", 0),
            ("w.f.train", "", "train", 0),
            ("w.f[1].train(3:lr:0.1)(2)", "[1]", "train", 3),
            ("w.f[0].outer(1:a.b)[2].train(4:x)", "[0].outer(1:a.b)[2]", "train", 4),
        ] {
            assert_eq!(Node::parse("w.f", name), Node { parent, step, item }, "{name}");
        }
    }

    #[test]
    fn a_step_with_a_condition_or_a_semaphore_has_no_size() {
        let pods = |when: Value, lock: Value| {
            let step = json!({"name": "s", "template": "t", "withItems": [1, 2, 3], "when": when});
            let templates = json!([{"name": "main", "steps": [[step]]}, {"name": "t", "container": {}, "synchronization": lock}]);
            Workflow.roles(&json!({"spec": {"entrypoint": "main", "templates": templates}}))[0].pods
        };
        assert_eq!(
            [
                pods(Value::Null, Value::Null),
                pods(json!("a == b"), Value::Null),
                pods(Value::Null, json!({}))
            ],
            [3, 0, 0]
        );
    }

    #[test]
    fn a_loop_has_a_length_only_if_the_workflow_states_it() {
        for (step, length) in [
            (json!({}), 1),
            (json!({"withItems": ["a", "b"]}), 2),
            (json!({"withSequence": {"count": "4"}}), 4),
            (json!({"withSequence": {"start": 5, "end": "3"}}), 3),
            (json!({"withSequence": {"end": 3}}), 4),
            (json!({"withSequence": {"count": "{{inputs.parameters.n}}"}}), 0),
            (json!({"withParam": "{{steps.list.outputs.result}}"}), 0),
        ] {
            assert_eq!(loop_length(&step), length, "{step}");
        }
    }
}
