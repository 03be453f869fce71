//! The objects of one rack's test. No I/O.

use std::collections::BTreeSet;

use cliquet_api::names::annotation::{CONTAINERS, INDEX, RECOVERY, SCOPE, SPARES, WAIT_FOR_PEERS};
use cliquet_api::names::label::HOSTNAME;
use cliquet_api::names::{GPU, RESERVED_TAINT};
use cliquet_api::quantity::amount;
use k8s_openapi::api::core::v1::{Node, PodSpec};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Options, channel};

/// The chart's class, which is below every other and preempts nothing.
const PRIORITY_CLASS: &str = "cliquet-verify";
const PROGRAM: &str = "/usr/local/bin/kubectl-cliquet";
const REPORT: &str = "/dev/termination-log";
pub const JOB_NAME: &str = "batch.kubernetes.io/job-name";

/// The GPUs that every one of the nodes can give.
pub fn gpus(nodes: &[Node]) -> i64 {
    let of = |node: &Node| amount(GPU, node.status.as_ref()?.allocatable.as_ref()?.get(GPU)?);
    nodes.iter().map(|node| of(node).unwrap_or_default()).min().unwrap_or_default()
}

/// One Pod on each node. `allocator` is the spec of that Pod, whose image and security settings suit this cluster.
pub fn job(name: &str, nodes: &[Node], allocator: &PodSpec, options: &Options) -> Value {
    let own = |name: &str, arguments: Value| {
        let like = &allocator.containers[0];
        // The Pod's own settings are left out beside a user's image.
        let mut security = like.security_context.clone().unwrap_or_default();
        security.run_as_user =
            security.run_as_user.or(allocator.security_context.as_ref().and_then(|it| it.run_as_user));
        json!({"name": name, "image": like.image, "imagePullPolicy": like.image_pull_policy,
            "securityContext": security, "command": [PROGRAM, channel::COMMAND], "args": arguments})
    };
    let main = match &options.image {
        Some(image) => users_container(name, nodes, image, &options.command),
        None => own("main", json!(["--hold"])),
    };
    let hostnames: Vec<_> =
        nodes.iter().map(|node| node.labels().get(HOSTNAME).cloned().unwrap_or(node.name_any())).collect();
    let chosen = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": hostnames}]});
    let apart = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {JOB_NAME: name}}});
    let taints = nodes.iter().flat_map(|node| &node.spec).flat_map(|spec| &spec.taints).flatten();
    let keys: BTreeSet<_> = taints.map(|taint| &taint.key).filter(|key| *key != RESERVED_TAINT).collect();
    let spec = json!({
        "restartPolicy": "Never",
        "priorityClassName": PRIORITY_CLASS,
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 5,
        "subdomain": name,
        "imagePullSecrets": allocator.image_pull_secrets,
        "securityContext": allocator.security_context.as_ref().filter(|_| options.image.is_none()),
        "tolerations": Value::from_iter(keys.into_iter().map(|key| json!({"key": key, "operator": "Exists"}))),
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [chosen]}},
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
        },
        "initContainers": [own("channel", json!(["--report", REPORT]))],
        "containers": [main],
        "volumes": [{"name": "shared-memory", "emptyDir": {"medium": "Memory"}}],
    });
    // It is there to test these very nodes, whatever the chart's defaults.
    let annotations = json!({INDEX: "0", SCOPE: "workload", CONTAINERS: "channel,main", WAIT_FOR_PEERS: "true", RECOVERY: "wait", SPARES: "0"});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {
        "completionMode": "Indexed",
        "completions": nodes.len(),
        "parallelism": nodes.len(),
        "backoffLimit": 0,
        // With these two it goes even if this command is killed.
        "activeDeadlineSeconds": options.longest_run().as_secs(),
        "ttlSecondsAfterFinished": 60,
        "template": {"metadata": {"annotations": annotations}, "spec": spec},
    }})
}

fn users_container(job: &str, nodes: &[Node], image: &str, command: &[String]) -> Value {
    let hosts: Vec<_> = (0..nodes.len()).map(|rank| format!("{job}-{rank}.{job}")).collect();
    let rank = json!({"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}});
    json!({
        "name": "main",
        "image": image,
        // Kubernetes would expand $(NAME), and take $$ for $.
        "command": Value::from_iter(command.iter().map(|word| word.replace('$', "$$"))),
        "env": [
            {"name": "NODE_RANK", "valueFrom": rank},
            {"name": "NNODES", "value": nodes.len().to_string()},
            {"name": "MASTER_ADDR", "value": hosts[0]},
            {"name": "HOSTS", "value": hosts.join(",")},
        ],
        "resources": {"limits": {GPU: gpus(nodes).to_string()}},
        "volumeMounts": [{"name": "shared-memory", "mountPath": "/dev/shm"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// Gives the Pods the names in `HOSTS`. It goes with its Job.
pub fn service(name: &str, job_uid: &str) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job_uid});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {JOB_NAME: name}}})
}
