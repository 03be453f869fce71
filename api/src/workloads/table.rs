//! The built-in kinds of workload. The chart's RBAC and webhook rules are generated from this table.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::facts::{PodFacts, count, items, role, text, within};
use super::grouping;
use super::kind::Controller;
use super::{Position, Role, WorkloadId, WorkloadKind, controller_of};

const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

/// The first entry that recognises a Pod wins, so those that build on Jobs and StatefulSets come first.
pub(super) static BUILT_IN: &[WorkloadKind] = &[
    WorkloadKind {
        group: "leaderworkerset.x-k8s.io",
        version: "v1",
        name: "LeaderWorkerSet",
        plural: "leaderworkersets",
        makes_workloads: false,
        pod_specs: &["/spec/leaderWorkerTemplate/*/spec"],
        controller: Some(Controller {
            position: |pod| {
                let ordinal =
                    pod.number("leaderworkerset.sigs.k8s.io/worker-index").or(pod.number(POD_INDEX));
                // The leader has no group index until LeaderWorkerSet's own webhook has run.
                let replica =
                    pod.tag("leaderworkerset.sigs.k8s.io/group-index").or(pod.name().rsplit('-').next());
                let stated_size = pod.number("leaderworkerset.sigs.k8s.io/size");
                let sizes = stated_size.zip(pod.number("leaderworkerset.sigs.k8s.io/subgroup-size"));
                Some(Position {
                    replica: replica?.to_owned(),
                    role: if ordinal == Some(0) { "leader" } else { "worker" }.to_owned(),
                    ordinal,
                    stated_size,
                    extra_leaders: sizes
                        .map_or(0, |(size, subgroup)| grouping::extra_leaders(size, subgroup)),
                    ..within(pod.tag("leaderworkerset.sigs.k8s.io/name")?)
                })
            },
            roles: |set| {
                let (group, replicas) =
                    (&set["spec"]["leaderWorkerTemplate"], count(&set["spec"]["replicas"], 1));
                let worker = &group["workerTemplate"];
                let workers = count(&group["size"], 1).saturating_sub(1);
                let grouped = |role| Role {
                    replicas,
                    extra_leaders: grouping::extra_leaders(workers + 1, grouping::subgroup_size(set)),
                    exclusive: grouping::of_leader_worker_set(set),
                    ..role
                };
                vec![
                    grouped(role("leader", group.get("leaderTemplate").unwrap_or(worker), 1)),
                    grouped(Role { first_ordinal: 1, ..role("worker", worker, workers) }),
                ]
            },
            replica_name: by_number,
            is_staged: |set| {
                set["spec"]["startupPolicy"] == "LeaderReady"
                    || set["metadata"]["annotations"]["leaderworkerset.sigs.k8s.io/exclusive-topology"]
                        .is_string()
            },
        }),
    },
    // A TrainJob runs as a JobSet of the same name.
    WorkloadKind {
        group: "jobset.x-k8s.io",
        version: "v1alpha2",
        name: "JobSet",
        plural: "jobsets",
        makes_workloads: false,
        pod_specs: &["/spec/replicatedJobs/*/template/spec/template/spec"],
        controller: Some(Controller {
            position: |pod| {
                Some(Position {
                    unit: pod.text("jobset.sigs.k8s.io/replicatedjob-name"),
                    replica: pod.text("jobset.sigs.k8s.io/job-index"),
                    ordinal: pod.number(COMPLETION_INDEX),
                    ..within(pod.tag("jobset.sigs.k8s.io/jobset-name")?)
                })
            },
            roles: |set| {
                let succeeded = |name: &Value| {
                    let status =
                        items(&set["status"]["replicatedJobsStatus"]).find(|status| status["name"] == *name);
                    status.map_or(0, |status| count(&status["succeeded"], 0))
                };
                let all = || items(&set["spec"]["replicatedJobs"]);
                let unfinished =
                    |job: &Value| count(&job["replicas"], 1).saturating_sub(succeeded(&job["name"]));
                // A Job that starts only once another has completed never needs room beside it.
                let is_later = |job: &Value| {
                    let mut awaited = items(&job["dependsOn"]).filter(|other| other["status"] == "Complete");
                    awaited.any(|other| all().any(|job| job["name"] == other["name"] && unfinished(job) > 0))
                };
                let jobs = all().filter(|job| !is_later(job)).map(|job| Role {
                    unit: text(&job["name"]).to_owned(),
                    replicas: unfinished(job),
                    exclusive: Vec::from_iter(grouping::of_replicated_job(set, job)),
                    ..job_role(&job["template"])
                });
                jobs.collect()
            },
            replica_name: by_number,
            is_staged: |set| {
                set["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder"
                    || items(&set["spec"]["replicatedJobs"]).any(|job| job["dependsOn"].is_array())
                    || items(&set["spec"]["replicatedJobs"])
                        .any(|job| grouping::of_replicated_job(set, job).is_some())
            },
        }),
    },
    WorkloadKind {
        group: "kubeflow.org",
        version: "v2beta1",
        name: "MPIJob",
        plural: "mpijobs",
        makes_workloads: false,
        pod_specs: &["/spec/mpiReplicaSpecs/*/template/spec"],
        controller: Some(Controller {
            position: |pod| kubeflow_position(pod, "mpi-operator", "training.kubeflow.org/job-role"),
            roles: |job| {
                let specs = &job["spec"]["mpiReplicaSpecs"];
                let first_ordinal = u32::from(job["spec"]["runLauncherAsWorker"] == true);
                // Any other launcher may be created only once the workers are ready, and needs no room with them.
                let launcher = Role { pods: first_ordinal, ..kubeflow_role(job, specs, "Launcher") };
                vec![launcher, Role { first_ordinal, ..kubeflow_role(job, specs, "Worker") }]
            },
            replica_name: only_one,
            is_staged: |job| {
                job["spec"]["launcherCreationPolicy"] == "WaitForWorkersReady"
                    && job["spec"]["runLauncherAsWorker"] == true
            },
        }),
    },
    WorkloadKind {
        group: "kubeflow.org",
        version: "v1",
        name: "PyTorchJob",
        plural: "pytorchjobs",
        makes_workloads: false,
        pod_specs: &["/spec/pytorchReplicaSpecs/*/template/spec"],
        controller: Some(Controller {
            position: |pod| {
                let position =
                    kubeflow_position(pod, "pytorchjob-controller", "training.kubeflow.org/replica-type")?;
                let follows_master = position.role == "worker" && pod.env("MASTER_ADDR").is_some();
                let ordinal = position.ordinal.map(|index| index.saturating_add(follows_master.into()));
                Some(Position { ordinal, stated_size: pod.env_number("PET_NNODES"), ..position })
            },
            roles: |job| {
                let specs = &job["spec"]["pytorchReplicaSpecs"];
                let first_ordinal = u32::from(specs.get("Master").is_some());
                vec![
                    kubeflow_role(job, specs, "Master"),
                    Role { first_ordinal, ..kubeflow_role(job, specs, "Worker") },
                ]
            },
            replica_name: only_one,
            is_staged: |_| false,
        }),
    },
    // RayJobs and RayServices run as RayClusters.
    WorkloadKind {
        group: "ray.io",
        version: "v1",
        name: "RayCluster",
        plural: "rayclusters",
        makes_workloads: false,
        pod_specs: &["/spec/headGroupSpec/template/spec", "/spec/workerGroupSpecs/*/template/spec"],
        controller: Some(Controller {
            position: |pod| {
                let is_multi_host = pod.tag("ray.io/worker-group-replica-name").is_some();
                let index = "ray.io/worker-group-replica-index";
                Some(Position {
                    unit: pod.text("ray.io/group"),
                    replica: if is_multi_host { pod.text(index) } else { String::new() },
                    ordinal: pod.number(if is_multi_host { "ray.io/replica-host-index" } else { index }),
                    ..within(pod.tag("ray.io/cluster")?)
                })
            },
            roles: |cluster| {
                let head = role("", &cluster["spec"]["headGroupSpec"]["template"], 1);
                let groups =
                    items(&cluster["spec"]["workerGroupSpecs"]).filter(|group| group["suspend"] != true);
                let workers = groups.map(|group| {
                    let wanted = count(&group["replicas"], 0).max(count(&group["minReplicas"], 0));
                    let (pods, replicas) = match count(&group["numOfHosts"], 1) {
                        0 | 1 => (wanted, 1),
                        hosts => (hosts, wanted),
                    };
                    Role {
                        unit: text(&group["groupName"]).to_owned(),
                        replicas,
                        ..role("", &group["template"], pods)
                    }
                });
                workers.chain([Role { unit: "headgroup".to_owned(), ..head }]).collect()
            },
            replica_name: ray_replica_name,
            is_staged: |_| false,
        }),
    },
    WorkloadKind {
        group: "grove.io",
        version: "v1alpha1",
        name: "PodCliqueSet",
        plural: "podcliquesets",
        makes_workloads: false,
        pod_specs: &["/spec/template/cliques/*/spec/podSpec"],
        controller: Some(Controller {
            position: grove_position,
            roles: grove_roles,
            replica_name: grove_replica_name,
            is_staged: |set| {
                items(&set["spec"]["template"]["podCliqueScalingGroups"])
                    .any(|group| count(&group["replicas"], 1) > count(&group["minAvailable"], 1))
            },
        }),
    },
    // Each run of a CronJob is a Job, and a workload of its own.
    WorkloadKind {
        group: "batch",
        version: "v1",
        name: "Job",
        plural: "jobs",
        makes_workloads: false,
        pod_specs: &["/spec/template/spec"],
        controller: Some(Controller {
            position: |pod| {
                Some(Position { ordinal: pod.number(COMPLETION_INDEX), ..within(pod.owner("batch", "Job")?) })
            },
            roles: |job| vec![job_role(job)],
            replica_name: only_one,
            is_staged: |_| false,
        }),
    },
    WorkloadKind {
        group: "apps",
        version: "v1",
        name: "StatefulSet",
        plural: "statefulsets",
        makes_workloads: false,
        pod_specs: &["/spec/template/spec"],
        controller: Some(Controller {
            position: |pod| {
                Some(Position { ordinal: pod.number(POD_INDEX), ..within(pod.owner("apps", "StatefulSet")?) })
            },
            roles: |set| {
                vec![Role {
                    first_ordinal: count(&set["spec"]["ordinals"]["start"], 0),
                    ..replicated_role(set)
                }]
            },
            replica_name: only_one,
            is_staged: |set| set["spec"]["podManagementPolicy"] != "Parallel",
        }),
    },
    WorkloadKind {
        group: "apps",
        version: "v1",
        name: "Deployment",
        plural: "deployments",
        makes_workloads: false,
        pod_specs: &["/spec/template/spec"],
        controller: Some(Controller {
            position: |pod| {
                let revision = pod.tag("pod-template-hash")?;
                Some(within(pod.owner("apps", "ReplicaSet")?.strip_suffix(revision)?.strip_suffix('-')?))
            },
            roles: |deployment| vec![replicated_role(deployment)],
            replica_name: only_one,
            is_staged: |_| false,
        }),
    },
    plain("", "v1", "Pod", "pods", &["/spec"]),
    plain("", "v1", "ReplicationController", "replicationcontrollers", &["/spec/template/spec"]),
    plain("apps", "v1", "ReplicaSet", "replicasets", &["/spec/template/spec"]),
    plain("apps", "v1", "DaemonSet", "daemonsets", &["/spec/template/spec"]),
    maker("batch", "v1", "CronJob", "cronjobs", &["/spec/jobTemplate/spec/template/spec"]),
    maker(
        "ray.io",
        "v1",
        "RayJob",
        "rayjobs",
        &[
            "/spec/rayClusterSpec/headGroupSpec/template/spec",
            "/spec/rayClusterSpec/workerGroupSpecs/*/template/spec",
        ],
    ),
    maker(
        "ray.io",
        "v1",
        "RayService",
        "rayservices",
        &[
            "/spec/rayClusterConfig/headGroupSpec/template/spec",
            "/spec/rayClusterConfig/workerGroupSpecs/*/template/spec",
        ],
    ),
    maker(
        "trainer.kubeflow.org",
        "v1alpha1",
        "TrainingRuntime",
        "trainingruntimes",
        &["/spec/template/spec/replicatedJobs/*/template/spec/template/spec"],
    ),
];

/// A kind that no size is read from.
const fn plain(
    group: &'static str,
    version: &'static str,
    name: &'static str,
    plural: &'static str,
    pod_specs: &'static [&'static str],
) -> WorkloadKind {
    WorkloadKind { group, version, name, plural, makes_workloads: false, pod_specs, controller: None }
}

const fn maker(
    group: &'static str,
    version: &'static str,
    name: &'static str,
    plural: &'static str,
    pod_specs: &'static [&'static str],
) -> WorkloadKind {
    WorkloadKind { makes_workloads: true, ..plain(group, version, name, plural, pod_specs) }
}

/// A Pod that no entry recognises: one of a Kueue Pod group, of an unknown controller, or of none.
pub(super) fn other_position(pod: &Pod) -> Position {
    let facts = PodFacts(pod);
    let named = |kind: &str, name: &str| WorkloadId {
        group: String::new(),
        kind: kind.to_owned(),
        name: name.to_owned(),
    };
    if let Some(group) = facts.tag("kueue.x-k8s.io/pod-group-name") {
        let ordinal = facts.number("kueue.x-k8s.io/pod-group-pod-index");
        let stated_size = facts.number("kueue.x-k8s.io/pod-group-total-count");
        return Position { workload: named("PodGroup", group), ordinal, stated_size, ..Position::default() };
    }
    match controller_of(pod) {
        Some(workload) => Position { workload, ordinal: facts.number(POD_INDEX), ..Position::default() },
        None => Position { workload: named("Pod", facts.name()), ..Position::default() },
    }
}

fn only_one(_: &Value, _: &Role, _: u32) -> String {
    String::new()
}

fn by_number(_: &Value, _: &Role, number: u32) -> String {
    number.to_string()
}

fn ray_replica_name(cluster: &Value, role: &Role, number: u32) -> String {
    let is_multi_host = |group: &Value| group["groupName"] == role.unit && count(&group["numOfHosts"], 1) > 1;
    if items(&cluster["spec"]["workerGroupSpecs"]).any(is_multi_host) {
        number.to_string()
    } else {
        String::new()
    }
}

fn grove_replica_name(set: &Value, role: &Role, number: u32) -> String {
    let copies = (role.replicas / count(&set["spec"]["replicas"], 1).max(1)).max(1);
    if role.unit.is_empty() { number.to_string() } else { format!("{}-{}", number / copies, number % copies) }
}

fn replicated_role(owner: &Value) -> Role {
    role("", &owner["spec"]["template"], count(&owner["spec"]["replicas"], 1))
}

fn job_role(job: &Value) -> Role {
    let (spec, succeeded) = (&job["spec"], count(&job["status"]["succeeded"], 0));
    // Without `completions`, the first success ends the making of Pods.
    let remaining = count(&spec["completions"], if succeeded == 0 { u32::MAX } else { 0 });
    let parallelism = count(&spec["parallelism"], 1);
    let pods = parallelism.min(remaining.saturating_sub(succeeded));
    Role { ordinals: count(&spec["completions"], parallelism), ..role("", &spec["template"], pods) }
}

fn kubeflow_position(pod: &PodFacts, operator: &str, role_key: &str) -> Option<Position> {
    pod.tag("training.kubeflow.org/operator-name").filter(|name| *name == operator)?;
    Some(Position {
        role: pod.text(role_key),
        ordinal: pod.number("training.kubeflow.org/replica-index").or(Some(0)),
        ..within(pod.tag("training.kubeflow.org/job-name")?)
    })
}

fn kubeflow_role(job: &Value, specs: &Value, name: &str) -> Role {
    let all = role(&name.to_lowercase(), &specs[name]["template"], count(&specs[name]["replicas"], 1));
    Role {
        pods: all.pods.saturating_sub(count(&job["status"]["replicaStatuses"][name]["succeeded"], 0)),
        ..all
    }
}

/// Grove names its objects `<set>-<replica>[-<scaling group>-<replica>]-<clique>`.
fn grove_position(pod: &PodFacts) -> Option<Position> {
    let (set, replica) =
        (pod.tag("app.kubernetes.io/part-of")?, pod.tag("grove.io/podcliqueset-replica-index")?);
    let after = |key: &str, prefix: &str| Some(pod.tag(key)?.strip_prefix(prefix)?.to_owned());
    let in_set = format!("{set}-{replica}-");
    let Some(unit) = after("grove.io/podcliquescalinggroup", &in_set) else {
        let role = after("grove.io/podclique", &in_set).unwrap_or_default();
        return Some(Position { replica: replica.to_owned(), role, ..within(set) });
    };
    let copy = pod.text("grove.io/podcliquescalinggroup-replica-index");
    Some(Position {
        replica: format!("{replica}-{copy}"),
        role: after("grove.io/podclique", &format!("{in_set}{unit}-{copy}-")).unwrap_or_default(),
        unit,
        stated_size: pod.env_number("GROVE_PCSG_TEMPLATE_NUM_PODS"),
        ..within(set)
    })
}

fn grove_roles(set: &Value) -> Vec<Role> {
    let template = &set["spec"]["template"];
    let cliques = items(&template["cliques"]).map(|clique| {
        let group = items(&template["podCliqueScalingGroups"])
            .find(|group| items(&group["cliqueNames"]).any(|name| *name == clique["name"]))
            .unwrap_or(&Value::Null);
        let metadata = json!({"labels": clique["labels"], "annotations": clique["annotations"]});
        let pod = json!({"metadata": metadata, "spec": clique["spec"]["podSpec"]});
        Role {
            unit: text(&group["name"]).to_owned(),
            replicas: count(&set["spec"]["replicas"], 1).saturating_mul(count(&group["replicas"], 1)),
            ..role(text(&clique["name"]), &pod, count(&clique["spec"]["replicas"], 1))
        }
    });
    cliques.collect()
}
