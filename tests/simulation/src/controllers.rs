//! The Pods that workload controllers make, with the labels that those controllers give them.
//!
//! Most labs run only Kubernetes' own controllers, so tests create the others' Pods themselves.

use serde_json::{Value, json};

use crate::build::{Json, object, pod};

/// The Pods of a workload, in the order in which its controller creates them.
pub fn pods_of(owner: &Value) -> Vec<Value> {
    let (name, spec) = (owner.name(), &owner["spec"]);
    let numbered = |count: &Value, make: &dyn Fn(usize) -> Value| (0..count.count()).map(make).collect();
    match owner["kind"].text() {
        "StatefulSet" => numbered(&spec["replicas"], &|number| {
            let index = spec["ordinals"]["start"].count() + number;
            let labels = json!({"apps.kubernetes.io/pod-index": index});
            owned(labelled(&format!("{name}-{index}"), &spec["template"], labels), "StatefulSet", name)
        }),
        "Deployment" => numbered(&spec["replicas"], &|index| {
            let made = labelled(
                &format!("{name}-abc-{index}"),
                &spec["template"],
                json!({"pod-template-hash": "abc"}),
            );
            owned(made, "ReplicaSet", &format!("{name}-abc"))
        }),
        "Job" if spec["tasks"].is_array() => volcano_pods(owner),
        "Job" => numbered(&spec["parallelism"], &|index| {
            let labels = json!({"batch.kubernetes.io/job-completion-index": index});
            owned(labelled(&format!("{name}-{index}"), &spec["template"], labels), "Job", name)
        }),
        "JobSet" => jobs_of(owner).iter().flat_map(pods_of).collect(),
        "LeaderWorkerSet" => leader_worker_pods(name, spec),
        "MPIJob" if owner["apiVersion"] == "kubeflow.org/v1" => kubeflow_pods(
            name,
            "mpijob-controller",
            "replica-type",
            &spec["mpiReplicaSpecs"],
            ["Worker", "Launcher"],
        ),
        "MPIJob" => {
            kubeflow_pods(name, "mpi-operator", "job-role", &spec["mpiReplicaSpecs"], ["Worker", "Launcher"])
        }
        "PyTorchJob" => kubeflow_pods(
            name,
            "pytorchjob-controller",
            "replica-type",
            &spec["pytorchReplicaSpecs"],
            ["Master", "Worker"],
        ),
        "RayCluster" => ray_pods(name, spec),
        "PodCliqueSet" => grove_pods(name, &spec["template"]),
        "RoleBasedGroup" => role_based_pods(name, &spec["roles"][0]),
        "Workflow" => workflow_pods(owner),
        "NodeSet" => numbered(&spec["replicas"], &|index| {
            let template = with_container(&spec["template"], &spec["slurmd"], "slurmd");
            let labels = json!({"nodeset.slinky.slurm.net/pod-index": format!("{index:02}")});
            made_by(labelled(&format!("{name}-{index}"), &template, labels), owner)
        }),
        kind => panic!("no controller for {kind}"),
    }
}

/// The JobSet that Kubeflow Trainer makes of a runtime and a TrainJob.
pub fn job_set_of(runtime: &Value, train_job: &Value) -> Value {
    let mut set = object("jobset.x-k8s.io/v1alpha2", "JobSet", train_job.name())
        .with(runtime["spec"]["template"].clone());
    let (job, nodes) = (&mut set["spec"]["replicatedJobs"][0], &train_job["spec"]["trainer"]["numNodes"]);
    *job = job
        .take()
        .with(json!({"replicas": 1, "template": {"spec": {"parallelism": nodes, "completions": nodes}}}));
    set
}

/// The Jobs of a JobSet.
pub fn jobs_of(set: &Value) -> Vec<Value> {
    let replicas = set["spec"]["replicatedJobs"]
        .items()
        .iter()
        .flat_map(|job| (0..job["replicas"].count()).map(move |index| (job, index)));
    let jobs = replicas.map(|(job, index)| {
        let name = format!("{}-{}-{index}", set.name(), job["name"].text());
        let labels = json!({
            "jobset.sigs.k8s.io/jobset-name": set.name(),
            "jobset.sigs.k8s.io/replicatedjob-name": job["name"],
            "jobset.sigs.k8s.io/job-index": index.to_string(),
            "jobset.sigs.k8s.io/job-key": name,
        });
        let template = json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Never"}});
        let made = object("batch/v1", "Job", &name).with(job["template"].clone());
        made.with(json!({"spec": {"completionMode": "Indexed", "template": template}}))
    });
    jobs.collect()
}

fn labelled(name: &str, template: &Value, labels: Value) -> Value {
    let as_text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let labels = labels
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), Value::from(as_text(value))));
    pod(name, template).with(json!({"metadata": {"labels": Value::Object(labels.collect())}}))
}

fn owned(pod: Value, kind: &str, name: &str) -> Value {
    let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    made_by(pod, &object(version, kind, name))
}

fn made_by(pod: Value, owner: &Value) -> Value {
    let uid = owner["metadata"]["uid"].as_str().unwrap_or(owner.name());
    let owner = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": uid, "controller": true});
    pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
}

fn with_container(template: &Value, container: &Value, name: &str) -> Value {
    json!({"metadata": template["metadata"], "spec": {"containers": [container.clone().with(json!({"name": name}))]}})
}

/// Every pair of numbers below these two counts.
fn grid(rows: &Value, columns: &Value) -> impl Iterator<Item = (usize, usize)> + use<> {
    let columns = columns.count();
    (0..rows.count()).flat_map(move |row| (0..columns).map(move |column| (row, column)))
}

/// The leaders are as they are before LeaderWorkerSet's webhook has given them their group index.
fn leader_worker_pods(name: &str, spec: &Value) -> Vec<Value> {
    let group = &spec["leaderWorkerTemplate"];
    let pods = grid(&spec["replicas"], &group["size"]).map(|(replica, index)| {
        let mut labels = json!({"leaderworkerset.sigs.k8s.io/name": name, "leaderworkerset.sigs.k8s.io/worker-index": index});
        let made = if index == 0 {
            labelled(&format!("{name}-{replica}"), group.get("leaderTemplate").unwrap_or(&group["workerTemplate"]), labels)
        } else {
            labels["leaderworkerset.sigs.k8s.io/group-index"] = json!(replica);
            labelled(&format!("{name}-{replica}-{index}"), &group["workerTemplate"], labels)
        };
        let policy = &group["subGroupPolicy"];
        let annotations = json!({
            "leaderworkerset.sigs.k8s.io/size": group["size"].to_string(),
            "leaderworkerset.sigs.k8s.io/subgroup-size": policy["subGroupSize"].as_u64().map(|it| it.to_string()),
            "leaderworkerset.sigs.k8s.io/subgroup-policy-type": policy["subGroupPolicyType"],
        });
        made.with(json!({"metadata": {"annotations": annotations}}))
    });
    pods.collect()
}

fn kubeflow_pods(name: &str, operator: &str, role_key: &str, specs: &Value, roles: [&str; 2]) -> Vec<Value> {
    let replicas = roles
        .into_iter()
        .flat_map(|role| (0..specs[role]["replicas"].count()).map(move |index| (role, index)));
    let pods = replicas.map(|(role, index)| {
        let labels = json!({
            "training.kubeflow.org/operator-name": operator,
            "training.kubeflow.org/job-name": name,
            format!("training.kubeflow.org/{role_key}"): role.to_lowercase(),
            "training.kubeflow.org/replica-index": index,
        });
        labelled(&format!("{name}-{}-{index}", role.to_lowercase()), &specs[role]["template"], labels)
    });
    pods.collect()
}

fn ray_pods(name: &str, spec: &Value) -> Vec<Value> {
    let labels = json!({"ray.io/cluster": name, "ray.io/group": "headgroup"});
    let mut pods = vec![labelled(&format!("{name}-head"), &spec["headGroupSpec"]["template"], labels)];
    for group in spec["workerGroupSpecs"].items() {
        pods.extend(grid(&group["replicas"], &group["numOfHosts"]).map(|(replica, host)| {
            let replica_name = format!("{}-r{replica}", group["groupName"].text());
            let labels = json!({
                "ray.io/cluster": name,
                "ray.io/group": group["groupName"],
                "ray.io/worker-group-replica-name": replica_name,
                "ray.io/worker-group-replica-index": replica,
                "ray.io/replica-host-index": host,
            });
            labelled(&format!("{name}-{replica_name}-{host}"), &group["template"], labels)
        }));
    }
    pods
}

/// One replica of the set, all of whose cliques are in its one scaling group.
fn grove_pods(name: &str, template: &Value) -> Vec<Value> {
    let (group, mut pods) = (&template["podCliqueScalingGroups"][0], Vec::new());
    let group_name = format!("{name}-0-{}", group["name"].text());
    for replica in 0..group["replicas"].count() {
        for clique in template["cliques"].items() {
            let clique_name = format!("{group_name}-{replica}-{}", clique["name"].text());
            let template = json!({"metadata": {"annotations": clique["annotations"]}, "spec": clique["spec"]["podSpec"]});
            pods.extend((0..clique["spec"]["replicas"].count()).map(|index| {
                let labels = json!({
                    "app.kubernetes.io/part-of": name,
                    "grove.io/podcliqueset-replica-index": 0,
                    "grove.io/podcliquescalinggroup": group_name,
                    "grove.io/podcliquescalinggroup-replica-index": replica,
                    "grove.io/podclique": clique_name,
                    "grove.io/podclique-pod-index": index,
                });
                labelled(&format!("{clique_name}-{index}"), &template, labels)
            }));
        }
    }
    pods
}

fn volcano_pods(job: &Value) -> Vec<Value> {
    let tasks = job["spec"]["tasks"].items().iter();
    let pods = tasks.flat_map(|task| (0..task["replicas"].count()).map(move |index| (task, index))).map(|(task, index)| {
        let mut labels = json!({"volcano.sh/job-name": job.name(), "volcano.sh/task-spec": task["name"], "volcano.sh/task-index": index});
        if let Some(partition) = index.checked_div(task["partitionPolicy"]["partitionSize"].count()) {
            labels["volcano.sh/partition-id"] = json!(partition);
        }
        made_by(labelled(&format!("{}-{}-{index}", job.name(), task["name"].text()), &task["template"], labels), job)
    });
    pods.collect()
}

/// Of one role with a leader and workers.
fn role_based_pods(name: &str, role: &Value) -> Vec<Value> {
    let pattern = &role["leaderWorkerPattern"];
    let pods = grid(&role["replicas"], &pattern["size"]).map(|(replica, index)| {
        let instance = format!("{name}-{}-{replica}", role["name"].text());
        let labels = json!({
            "rbg.workloads.x-k8s.io/group-name": name,
            "rbg.workloads.x-k8s.io/role-name": role["name"],
            "rbg.workloads.x-k8s.io/role-instance-index": replica,
            "rbg.workloads.x-k8s.io/component-name": if index == 0 { "leader" } else { "worker" },
            "rbg.workloads.x-k8s.io/component-id": index.saturating_sub(1),
        });
        let made = labelled(&format!("{instance}-{index}"), &pattern["template"], labels);
        made_by(made, &object("workloads.x-k8s.io/v1alpha2", "RoleInstance", &instance))
    });
    pods.collect()
}

/// Of the first step of the first template, which loops over a sequence and calls the second.
fn workflow_pods(workflow: &Value) -> Vec<Value> {
    let (name, templates) = (workflow.name(), &workflow["spec"]["templates"]);
    let (step, template) =
        (&templates[0]["steps"][0][0], with_container(&templates[1], &templates[1]["container"], "main"));
    let pods = (0..step["withSequence"]["count"].text().parse().expect("it is a number")).map(|item: u32| {
        let node = format!("{name}[0].{}({item}:{item})", step["name"].text());
        made_by(pod(&format!("{name}-{item}"), &template), workflow)
            .annotated("workflows.argoproj.io/node-name", node)
    });
    pods.collect()
}
