//! Workloads that fail when one of their running Pods is evicted.

use serde_json::Value;

use crate::workloads::WorkloadKind;
use crate::workloads::templates::{Template, field_name};

/// What must be changed before a workload survives the eviction of a template's Pods, if anything.
///
/// A Job's `backoffLimit` does not come into it, since the allocator takes the Job's finalizer off first.
pub fn cure_for_fatal_eviction(kind: &WorkloadKind, object: &Value, template: &Template) -> Option<String> {
    let pointer = template.spec.strip_suffix("/template/spec")?;
    let (owner, field) = (object.pointer(pointer)?, field_name(pointer));
    if kind.name == "PyTorchJob" {
        return (owner["restartPolicy"] == "Never")
            .then(|| format!("set {field}.restartPolicy to OnFailure"));
    }
    let rules = owner["podFailurePolicy"]["rules"].as_array()?.iter();
    rules.take_while(|rule| !forgives_disruption(rule)).any(is_fatal).then(|| {
        format!(
            "begin {field}.podFailurePolicy.rules with {{action: Ignore, onPodConditions: [{{type: DisruptionTarget}}]}}"
        )
    })
}

/// Whether a rule of a `podFailurePolicy` fails the Job.
pub fn is_fatal(rule: &Value) -> bool {
    rule["action"] == "FailJob" || rule["action"] == "FailIndex"
}

fn forgives_disruption(rule: &Value) -> bool {
    let mut conditions = rule["onPodConditions"].as_array().into_iter().flatten();
    (rule["action"] == "Ignore" || rule["action"] == "Count")
        && conditions
            .any(|it| it["type"] == "DisruptionTarget" && it["status"].as_str().is_none_or(|it| it == "True"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::workloads::Registry;

    fn cure(api_version: &str, kind: &str, spec: Value) -> Option<String> {
        let object = json!({"apiVersion": api_version, "kind": kind, "spec": spec});
        let kind = Registry::default().kind_of(&object).unwrap();
        cure_for_fatal_eviction(kind, &object, &kind.templates(&object)[0])
    }

    #[test]
    fn a_job_survives_unless_a_rule_that_fails_it_comes_before_one_for_disruptions() {
        let fail = json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}});
        let ignore = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
        let of = |rules| {
            cure("batch/v1", "Job", json!({"podFailurePolicy": {"rules": rules}, "template": {"spec": {}}}))
        };
        assert_eq!([of(json!([])), of(json!([ignore, fail]))], [None, None]);
        assert!(of(json!([fail, ignore])).unwrap().starts_with("begin spec.podFailurePolicy.rules with"));
    }

    #[test]
    fn a_pytorch_job_must_restart_its_pods() {
        let of = |policy| {
            let worker = json!({"restartPolicy": policy, "template": {"spec": {}}});
            cure("kubeflow.org/v1", "PyTorchJob", json!({"pytorchReplicaSpecs": {"Worker": worker}}))
        };
        assert_eq!(of("OnFailure"), None);
        assert_eq!(of("Never").unwrap(), "set spec.pytorchReplicaSpecs.Worker.restartPolicy to OnFailure");
    }
}
