//! Beside the real Kueue, LeaderWorkerSet, JobSet, descheduler and Cluster Autoscaler at their default settings, on 2 racks of 18 simulated nodes.

mod autoscaler;
mod churn;
mod descheduler;
mod grouping;
mod kueue;
mod on_kubelets;
mod record;
mod recovery;

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::names::{RESERVED_TAINT, annotation, label};
use cliquet_e2e::*;
use cliquet_simulation::build::*;
use serde_json::{Value, json};

use self::record::record;

/// A label that the nodes of each rack share, and that is not the clique's.
const RACK: &str = "example.com/rack";

fn program(name: &str) -> String {
    format!("{}/{name}", std::env::var("CLIQUET_NEIGHBOURS").unwrap())
}

fn tainted_with(lab: &Lab, key: &str) -> BTreeSet<String> {
    let has_it = |node: &Value| node["spec"]["taints"].items().iter().any(|it| it["key"] == key);
    lab.list("Node").into_iter().filter(has_it).map(|node| node.name().to_owned()).collect()
}

/// The first Pod of a group that fills rack 1, for whose others 17 nodes are then reserved.
fn reserve_a_rack(lab: &Lab) -> BTreeSet<String> {
    lab.create(&pod("first", &in_rack(1, indexed(0, 4).annotated(annotation::SIZE, 18))));
    lab.until("the nodes are reserved", || {
        Some(tainted_with(lab, RESERVED_TAINT)).filter(|it| it.len() == 17)
    })
}

fn enter() -> Lab {
    let lab = Lab::enter();
    for node in lab.list("Node").iter().filter(|node| node["metadata"]["labels"][RACK].is_null()) {
        let labels = json!({RACK: rack_of(node.name()).to_string()});
        lab.patch("Node", node.name(), json!({"metadata": {"labels": labels}}));
    }
    lab.defer(|lab| ["LeaderWorkerSet", "JobSet"].iter().for_each(|kind| lab.delete_all(kind)));
    lab
}

/// Each replica is a domain. For a queue that knows the topology, it asks for one clique.
fn template(gpus: u32, queue: &str) -> Value {
    let template = indexed(0, gpus).annotated(annotation::SCOPE, "replica");
    match queue {
        "topology" => template.annotated("kueue.x-k8s.io/podset-required-topology", label::CLIQUE),
        _ => template,
    }
}

fn job(name: &str, pods: usize, template: Value) -> Value {
    let template = template.with(json!({"spec": {"restartPolicy": "Never"}}));
    let spec = json!({"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": 1000, "template": template});
    object("batch/v1", "Job", name).with(json!({"spec": spec}))
}

fn job_set(name: &str, replicas: usize, pods: usize, template: Value) -> Value {
    let jobs = json!([{"name": "train", "replicas": replicas, "template": {"spec": job(name, pods, template)["spec"]}}]);
    object("jobset.x-k8s.io/v1alpha2", "JobSet", name).with(json!({"spec": {"replicatedJobs": jobs}}))
}

fn leader_worker_set(name: &str, replicas: usize, pods: usize, template: Value) -> Value {
    // Kueue puts a leader and its workers in one topology domain only as Pod sets of one group.
    let has_topology =
        template["metadata"]["annotations"]["kueue.x-k8s.io/podset-required-topology"].is_string();
    let template = if has_topology {
        template.annotated("kueue.x-k8s.io/podset-group-name", "replica")
    } else {
        template
    };
    let group = json!({"size": pods, "leaderTemplate": template, "workerTemplate": template});
    object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name)
        .with(json!({"spec": {"replicas": replicas, "leaderWorkerTemplate": group}}))
}

/// The size of each domain of these Pods, and its racks, from the smallest.
fn domains(pods: &[Value]) -> Vec<(usize, Vec<usize>)> {
    let mut by_domain = BTreeMap::<_, Vec<_>>::new();
    pods.iter().for_each(|pod| by_domain.entry(domain_of(pod)).or_default().push(pod.clone()));
    let mut all = Vec::from_iter(by_domain.values().map(|pods| (pods.len(), racks_of(pods))));
    all.sort();
    all
}

#[track_caller]
fn assert_kueue_saw_no_fault(lab: &Lab) {
    for workload in lab.list("Workload") {
        let status = &workload["status"];
        assert!(
            status["schedulingStats"]["evictions"].is_null() && status["unhealthyNodes"].is_null(),
            "{workload}"
        );
    }
}
