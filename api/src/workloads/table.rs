//! One entry per workload controller. To add one, add its entry here and its RBAC and webhook rules to the chart.

use serde_json::{Value, json};

use super::facts::{PodFacts, count, items, member_of, role, text};
use super::{Controller, Member, Role};

const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

/// The first entry that recognises a Pod wins, so those that build on Jobs and StatefulSets come first.
pub static CONTROLLERS: &[Controller] = &[
    Controller {
        group: "leaderworkerset.x-k8s.io",
        version: "v1",
        kind: "LeaderWorkerSet",
        plural: "leaderworkersets",
        pod_specs: &["/spec/leaderWorkerTemplate/*/spec"],
        member: |pod| {
            let ordinal = pod.number("leaderworkerset.sigs.k8s.io/worker-index").or(pod.number(POD_INDEX));
            // The leader has no group index until LeaderWorkerSet's own webhook has run.
            let replica =
                pod.tag("leaderworkerset.sigs.k8s.io/group-index").or(pod.name().rsplit('-').next());
            Some(Member {
                replica: replica?.to_owned(),
                role: if ordinal == Some(0) { "leader" } else { "worker" }.to_owned(),
                ordinal,
                stated_size: pod.number("leaderworkerset.sigs.k8s.io/size"),
                ..member_of(pod.tag("leaderworkerset.sigs.k8s.io/name")?)
            })
        },
        roles: |set| {
            let (group, replicas) =
                (&set["spec"]["leaderWorkerTemplate"], count(&set["spec"]["replicas"], 1));
            let worker = &group["workerTemplate"];
            let workers = count(&group["size"], 1).saturating_sub(1);
            vec![
                Role { replicas, ..role("leader", group.get("leaderTemplate").unwrap_or(worker), 1) },
                Role { replicas, first_ordinal: 1, ..role("worker", worker, workers) },
            ]
        },
        is_staged: |set| {
            set["spec"]["startupPolicy"] == "LeaderReady"
                || set["metadata"]["annotations"]["leaderworkerset.sigs.k8s.io/exclusive-topology"]
                    .is_string()
        },
    },
    // A TrainJob runs as a JobSet of the same name.
    Controller {
        group: "jobset.x-k8s.io",
        version: "v1alpha2",
        kind: "JobSet",
        plural: "jobsets",
        pod_specs: &["/spec/replicatedJobs/*/template/spec/template/spec"],
        member: |pod| {
            Some(Member {
                unit: pod.text("jobset.sigs.k8s.io/replicatedjob-name"),
                replica: pod.text("jobset.sigs.k8s.io/job-index"),
                ordinal: pod.number(COMPLETION_INDEX),
                ..member_of(pod.tag("jobset.sigs.k8s.io/jobset-name")?)
            })
        },
        roles: |set| {
            let succeeded = |name: &Value| {
                let status =
                    items(&set["status"]["replicatedJobsStatus"]).find(|status| status["name"] == *name);
                status.map_or(0, |status| count(&status["succeeded"], 0))
            };
            let all = || items(&set["spec"]["replicatedJobs"]);
            let unfinished = |job: &Value| count(&job["replicas"], 1).saturating_sub(succeeded(&job["name"]));
            // A Job that starts only once another has completed never needs room beside it.
            let is_later = |job: &Value| {
                let mut awaited = items(&job["dependsOn"]).filter(|other| other["status"] == "Complete");
                awaited.any(|other| all().any(|job| job["name"] == other["name"] && unfinished(job) > 0))
            };
            let jobs = all().filter(|job| !is_later(job)).map(|job| Role {
                unit: text(&job["name"]).to_owned(),
                replicas: unfinished(job),
                ..job_role(&job["template"])
            });
            jobs.collect()
        },
        is_staged: |set| {
            set["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder"
                || items(&set["spec"]["replicatedJobs"]).any(|job| job["dependsOn"].is_array())
                || set["metadata"]["annotations"]["alpha.jobset.sigs.k8s.io/exclusive-topology"].is_string()
        },
    },
    Controller {
        group: "kubeflow.org",
        version: "v2beta1",
        kind: "MPIJob",
        plural: "mpijobs",
        pod_specs: &["/spec/mpiReplicaSpecs/*/template/spec"],
        member: |pod| kubeflow_member(pod, "mpi-operator", "training.kubeflow.org/job-role"),
        roles: |job| {
            let specs = &job["spec"]["mpiReplicaSpecs"];
            let first_ordinal = u32::from(job["spec"]["runLauncherAsWorker"] == true);
            // Any other launcher may be created only once the workers are ready, and needs no room with them.
            let launcher = Role { pods: first_ordinal, ..kubeflow_role(job, specs, "Launcher") };
            vec![launcher, Role { first_ordinal, ..kubeflow_role(job, specs, "Worker") }]
        },
        is_staged: |job| {
            job["spec"]["launcherCreationPolicy"] == "WaitForWorkersReady"
                && job["spec"]["runLauncherAsWorker"] == true
        },
    },
    Controller {
        group: "kubeflow.org",
        version: "v1",
        kind: "PyTorchJob",
        plural: "pytorchjobs",
        pod_specs: &["/spec/pytorchReplicaSpecs/*/template/spec"],
        member: |pod| {
            let member = kubeflow_member(pod, "pytorchjob-controller", "training.kubeflow.org/replica-type")?;
            let follows_master = member.role == "worker" && pod.env("MASTER_ADDR").is_some();
            let ordinal = member.ordinal.map(|index| index.saturating_add(follows_master.into()));
            Some(Member { ordinal, stated_size: pod.env_number("PET_NNODES"), ..member })
        },
        roles: |job| {
            let specs = &job["spec"]["pytorchReplicaSpecs"];
            let first_ordinal = u32::from(specs.get("Master").is_some());
            vec![
                kubeflow_role(job, specs, "Master"),
                Role { first_ordinal, ..kubeflow_role(job, specs, "Worker") },
            ]
        },
        is_staged: |_| false,
    },
    // RayJobs and RayServices run as RayClusters.
    Controller {
        group: "ray.io",
        version: "v1",
        kind: "RayCluster",
        plural: "rayclusters",
        pod_specs: &["/spec/headGroupSpec/template/spec", "/spec/workerGroupSpecs/*/template/spec"],
        member: |pod| {
            let is_multi_host = pod.tag("ray.io/worker-group-replica-name").is_some();
            let index = "ray.io/worker-group-replica-index";
            Some(Member {
                unit: pod.text("ray.io/group"),
                replica: if is_multi_host { pod.text(index) } else { String::new() },
                ordinal: pod.number(if is_multi_host { "ray.io/replica-host-index" } else { index }),
                ..member_of(pod.tag("ray.io/cluster")?)
            })
        },
        roles: |cluster| {
            let head = role("", &cluster["spec"]["headGroupSpec"]["template"], 1);
            let groups = items(&cluster["spec"]["workerGroupSpecs"]).filter(|group| group["suspend"] != true);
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
        is_staged: |_| false,
    },
    Controller {
        group: "grove.io",
        version: "v1alpha1",
        kind: "PodCliqueSet",
        plural: "podcliquesets",
        pod_specs: &["/spec/template/cliques/*/spec/podSpec"],
        member: grove_member,
        roles: grove_roles,
        is_staged: |set| {
            items(&set["spec"]["template"]["podCliqueScalingGroups"])
                .any(|group| count(&group["replicas"], 1) > count(&group["minAvailable"], 1))
        },
    },
    // Each run of a CronJob is a Job, and a workload of its own.
    Controller {
        group: "batch",
        version: "v1",
        kind: "Job",
        plural: "jobs",
        pod_specs: &["/spec/template/spec"],
        member: |pod| Some(Member { ordinal: pod.number(COMPLETION_INDEX), ..member_of(pod.owner("Job")?) }),
        roles: |job| vec![job_role(job)],
        is_staged: |_| false,
    },
    Controller {
        group: "apps",
        version: "v1",
        kind: "StatefulSet",
        plural: "statefulsets",
        pod_specs: &["/spec/template/spec"],
        member: |pod| Some(Member { ordinal: pod.number(POD_INDEX), ..member_of(pod.owner("StatefulSet")?) }),
        roles: |set| {
            vec![Role { first_ordinal: count(&set["spec"]["ordinals"]["start"], 0), ..replicated_role(set) }]
        },
        is_staged: |set| set["spec"]["podManagementPolicy"] != "Parallel",
    },
    Controller {
        group: "apps",
        version: "v1",
        kind: "Deployment",
        plural: "deployments",
        pod_specs: &["/spec/template/spec"],
        member: |pod| {
            let revision = pod.tag("pod-template-hash")?;
            Some(member_of(pod.owner("ReplicaSet")?.strip_suffix(revision)?.strip_suffix('-')?))
        },
        roles: |deployment| vec![replicated_role(deployment)],
        is_staged: |_| false,
    },
];

/// A Pod that no entry recognises: one of a Kueue Pod group, of an unknown controller, or of none.
pub(super) fn other_member<'a>(pod: &PodFacts<'a>) -> (&'a str, Member) {
    if let Some(group) = pod.tag("kueue.x-k8s.io/pod-group-name") {
        let ordinal = pod.number("kueue.x-k8s.io/pod-group-pod-index");
        let stated_size = pod.number("kueue.x-k8s.io/pod-group-total-count");
        return ("PodGroup", Member { ordinal, stated_size, ..member_of(group) });
    }
    match pod.controller() {
        Some(owner) => (&owner.kind, Member { ordinal: pod.number(POD_INDEX), ..member_of(&owner.name) }),
        None => ("Pod", member_of(pod.name())),
    }
}

pub(super) fn replica_name(kind: &str, object: &Value, role: &Role, number: u32) -> String {
    let is_multi_host = |group: &Value| group["groupName"] == role.unit && count(&group["numOfHosts"], 1) > 1;
    match kind {
        "LeaderWorkerSet" | "JobSet" => number.to_string(),
        "RayCluster" if items(&object["spec"]["workerGroupSpecs"]).any(is_multi_host) => number.to_string(),
        "PodCliqueSet" if role.unit.is_empty() => number.to_string(),
        "PodCliqueSet" => {
            let copies = (role.replicas / count(&object["spec"]["replicas"], 1).max(1)).max(1);
            format!("{}-{}", number / copies, number % copies)
        }
        _ => String::new(),
    }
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

fn kubeflow_member(pod: &PodFacts, operator: &str, role_key: &str) -> Option<Member> {
    pod.tag("training.kubeflow.org/operator-name").filter(|name| *name == operator)?;
    Some(Member {
        role: pod.text(role_key),
        ordinal: pod.number("training.kubeflow.org/replica-index").or(Some(0)),
        ..member_of(pod.tag("training.kubeflow.org/job-name")?)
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
fn grove_member(pod: &PodFacts) -> Option<Member> {
    let (set, replica) =
        (pod.tag("app.kubernetes.io/part-of")?, pod.tag("grove.io/podcliqueset-replica-index")?);
    let after = |key: &str, prefix: &str| Some(pod.tag(key)?.strip_prefix(prefix)?.to_owned());
    let in_set = format!("{set}-{replica}-");
    let Some(unit) = after("grove.io/podcliquescalinggroup", &in_set) else {
        let role = after("grove.io/podclique", &in_set).unwrap_or_default();
        return Some(Member { replica: replica.to_owned(), role, ..member_of(set) });
    };
    let copy = pod.text("grove.io/podcliquescalinggroup-replica-index");
    Some(Member {
        replica: format!("{replica}-{copy}"),
        role: after("grove.io/podclique", &format!("{in_set}{unit}-{copy}-")).unwrap_or_default(),
        unit,
        stated_size: pod.env_number("GROVE_PCSG_TEMPLATE_NUM_PODS"),
        ..member_of(set)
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
