//! The built-in kinds of workload. The chart's RBAC and webhook rules are generated from this table.

use super::WorkloadKind as Kind;
use super::controllers::{
    argo, grove, job_set, kubeflow, kubernetes, leader_worker_set, ray, role_based_group, slinky, volcano,
};

const TEMPLATE: &[&str] = &["/spec/template/spec"];
const MPI: &[&str] = &["/spec/mpiReplicaSpecs/*/template/spec"];
/// Its controller puts each Pod together from several parts.
const ASSEMBLED: &[&str] = &[];

/// The first entry that recognises a Pod wins, so those that build on Jobs and StatefulSets come first.
#[rustfmt::skip]
pub(super) static BUILT_IN: &[Kind] = &[
    Kind::new("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkersets", &["/spec/leaderWorkerTemplate/*/spec"])
        .run_by(&leader_worker_set::LeaderWorkerSet),
    Kind::new("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets", &["/spec/replicatedJobs/*/template/spec/template/spec"])
        .run_by(&job_set::JobSet),
    Kind::new("kubeflow.org", "v2beta1", "MPIJob", "mpijobs", MPI).run_by(&kubeflow::MpiJob),
    Kind::new("kubeflow.org", "v1", "MPIJob", "mpijobs", MPI).run_by(&kubeflow::MpiJobV1),
    Kind::new("kubeflow.org", "v1", "PyTorchJob", "pytorchjobs", &["/spec/pytorchReplicaSpecs/*/template/spec"])
        .run_by(&kubeflow::PyTorchJob),
    Kind::new("ray.io", "v1", "RayCluster", "rayclusters", &[
        "/spec/headGroupSpec/template/spec",
        "/spec/workerGroupSpecs/*/template/spec",
    ]).run_by(&ray::RayCluster),
    Kind::new("grove.io", "v1alpha1", "PodCliqueSet", "podcliquesets", &["/spec/template/cliques/*/spec/podSpec"])
        .run_by(&grove::PodCliqueSet),
    Kind::new("workloads.x-k8s.io", "v1alpha2", "RoleBasedGroup", "rolebasedgroups", ASSEMBLED)
        .run_by(&role_based_group::RoleBasedGroup),
    Kind::new("argoproj.io", "v1alpha1", "Workflow", "workflows", ASSEMBLED).run_by(&argo::Workflow),
    Kind::new("slinky.slurm.net", "v1beta1", "NodeSet", "nodesets", ASSEMBLED).run_by(&slinky::NodeSet),
    Kind::new("batch", "v1", "Job", "jobs", TEMPLATE).run_by(&kubernetes::Job),
    Kind::new("batch.volcano.sh", "v1alpha1", "Job", "jobs", &["/spec/tasks/*/template/spec"]).run_by(&volcano::Job),
    Kind::new("apps", "v1", "StatefulSet", "statefulsets", TEMPLATE).run_by(&kubernetes::StatefulSet),
    Kind::new("apps", "v1", "Deployment", "deployments", TEMPLATE).run_by(&kubernetes::Deployment),

    // No size is read from these.
    Kind::new("", "v1", "Pod", "pods", &["/spec"]),
    Kind::new("", "v1", "ReplicationController", "replicationcontrollers", TEMPLATE),
    Kind::new("apps", "v1", "ReplicaSet", "replicasets", TEMPLATE),
    Kind::new("apps", "v1", "DaemonSet", "daemonsets", TEMPLATE),
    Kind::new("batch", "v1", "CronJob", "cronjobs", &["/spec/jobTemplate/spec/template/spec"]).making_workloads(),
    Kind::new("ray.io", "v1", "RayJob", "rayjobs", &[
        "/spec/rayClusterSpec/headGroupSpec/template/spec",
        "/spec/rayClusterSpec/workerGroupSpecs/*/template/spec",
    ]).making_workloads(),
    Kind::new("ray.io", "v1", "RayService", "rayservices", &[
        "/spec/rayClusterConfig/headGroupSpec/template/spec",
        "/spec/rayClusterConfig/workerGroupSpecs/*/template/spec",
    ]).making_workloads(),
    Kind::new("trainer.kubeflow.org", "v1alpha1", "TrainingRuntime", "trainingruntimes", &[
        "/spec/template/spec/replicatedJobs/*/template/spec/template/spec",
    ]).making_workloads(),
];
