//! With `RECORD=1`, keeps what the controllers made, for the planner's tests to replay.

use crate::*;

/// Only what placement reads, and nothing that changes from run to run for no reason.
pub fn record(lab: &Lab, name: &str, workload: &Value, pods: &[Value]) {
    if std::env::var_os("RECORD").is_none() {
        return;
    }
    let stored = lab.get(workload["kind"].text(), workload.name()).unwrap();
    let trim = |object: &Value, spec: Value| {
        let mut metadata = only(&object["metadata"], &["name", "labels", "annotations", "ownerReferences"]);
        json_patch::merge(&mut metadata, &json!({"annotations": {annotation::WAKE_UP: null}}));
        json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": spec})
    };
    let pods = pods.iter().map(|pod| {
        let mut spec = only(&pod["spec"], &["affinity", "nodeSelector", "resourceClaims", "schedulerName"]);
        let containers = pod["spec"]["containers"].items().iter().map(|it| only(it, &["name", "resources"]));
        spec["containers"] = containers.collect();
        trim(&pod.clone().with(object("v1", "Pod", pod.name())), spec)
    });
    let objects = Vec::from_iter([trim(&stored, stored["spec"].clone())].into_iter().chain(pods));
    let text = format!("# Recorded by tests/e2e/tests/neighbours.\n{}", cliquet_inject::to_yaml(&objects));
    std::fs::write(format!("../simulation/fixtures/neighbours/{name}.yaml"), text).unwrap();
}

fn only(object: &Value, keys: &[&str]) -> Value {
    keys.iter().filter_map(|key| Some((*key, object.get(key)?.clone()))).collect()
}
