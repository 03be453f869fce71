//! Placement, on the real control plane with 2 racks of 18 simulated nodes that run the real plugin and daemon.

mod changes;
mod commands;
mod cures;
mod customers;
mod defaults;
mod differential;
mod forecast;
mod formation;
mod hand_written;
mod helm;
mod neighbours;
mod node;
mod queue;
mod recovery;
mod traces;
mod wholeness;
mod workloads;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};
use std::time::Duration;

use cliquet_api::names::{POD_CLAIM, annotation, label};
use cliquet_e2e::*;
use cliquet_simulation::build::*;
use cliquet_simulation::controllers::pods_of;
use serde_json::{Value, json};

/// A StatefulSet of whole nodes that is a group by itself.
fn group(name: &str, pods: usize) -> Value {
    stateful_set(name, pods, &indexed(0, 4).annotated(annotation::SCOPE, "workload"))
}

fn with_spec(workload: Value, spec: Value) -> Value {
    workload.with(json!({"spec": {"template": {"spec": spec}}}))
}

/// A template for half of one particular node.
fn aimed(index: usize) -> Value {
    indexed(index, 2).with(json!({"spec": {"nodeSelector": {label::HOSTNAME: "rack1-node1"}}}))
}

fn nodes_of(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(|pod| node_of(pod).to_owned()).collect()
}

/// Fills nodes with Pods that have no index.
fn occupy(lab: &Lab, rack: usize, numbers: RangeInclusive<usize>) {
    for node in numbers.map(|number| node_name(rack, number)) {
        lab.create(&pod(&format!("filler-{node}"), &plain(4)).with(json!({"spec": {"nodeName": node}})));
    }
}

/// Runs a second real kube-scheduler under this name until the test ends.
fn start_scheduler(lab: &Lab, name: &str) {
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": lab.state.join("pki/scheduler.conf")},
        "leaderElection": {"leaderElect": false},
        "profiles": [{"schedulerName": name}],
    });
    let path = lab.state.join("second-scheduler.json");
    std::fs::write(&path, config.to_string()).unwrap();
    let mut command = Command::new("kube-scheduler");
    let mut scheduler =
        command.arg("--secure-port=0").arg("--config").arg(path).stderr(Stdio::null()).spawn().unwrap();
    lab.defer(move |_| drop(scheduler.kill().and_then(|()| scheduler.wait())));
}

/// Publishes four GPUs through DRA on these nodes, and a template `gpus-N` for one, two and four of them.
fn offer_dra_gpus(lab: &Lab, nodes: &[String]) {
    lab.create(&device_class("gpu.nvidia.com"));
    for node in nodes {
        let devices: Vec<_> = (0..4)
            .map(|n| json!({"name": format!("gpu-{n}"), "attributes": {"type": {"string": "gpu"}}}))
            .collect();
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": devices});
        lab.create(
            &object("resource.k8s.io/v1", "ResourceSlice", &format!("{node}-gpus"))
                .with(json!({"spec": spec})),
        );
    }
    for count in [1, 2, 4] {
        let request =
            json!({"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": count}});
        let template = object("resource.k8s.io/v1", "ResourceClaimTemplate", &format!("gpus-{count}"));
        lab.create(&template.with(json!({"spec": {"spec": {"devices": {"requests": [request]}}}})));
    }
}

fn claiming(mut template: Value, entry: &str, from: &str) -> Value {
    template["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": entry}]);
    template.with(json!({"spec": {"resourceClaims": [{"name": entry, "resourceClaimTemplateName": from}]}}))
}
