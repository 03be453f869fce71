use serde_json::Value;

use crate::intent::GangScope;
use crate::workloads::controller::Controller;
use crate::workloads::facts::{PodFacts, count, role, within};
use crate::workloads::{Position, Role};

/// That of the MPI Operator.
pub struct MpiJob;

impl Controller for MpiJob {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        position(pod, "mpi-operator", "training.kubeflow.org/job-role")
    }

    fn gang(&self) -> GangScope {
        GangScope::Workload
    }

    fn roles(&self, job: &Value) -> Vec<Role> {
        let specs = &job["spec"]["mpiReplicaSpecs"];
        let leaders = u32::from(job["spec"]["runLauncherAsWorker"] == true);
        // Any other launcher may be created only once the workers are ready, and needs no room with them.
        let launcher = role("launcher", &specs["Launcher"]["template"], leaders);
        vec![launcher, unfinished(job, specs, "Worker").starting_at(leaders)]
    }

    fn is_staged(&self, job: &Value) -> bool {
        job["spec"]["launcherCreationPolicy"] == "WaitForWorkersReady"
            && job["spec"]["runLauncherAsWorker"] == true
    }
}

/// That of the Training Operator, which takes a launcher with GPUs for a worker.
pub struct MpiJobV1;

impl Controller for MpiJobV1 {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        position(pod, "mpijob-controller", "training.kubeflow.org/replica-type")
    }

    fn gang(&self) -> GangScope {
        GangScope::Workload
    }

    fn roles(&self, job: &Value) -> Vec<Role> {
        ["Launcher", "Worker"].map(|name| unfinished(job, &job["spec"]["mpiReplicaSpecs"], name)).into()
    }
}

pub struct PyTorchJob;

impl Controller for PyTorchJob {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let position = position(pod, "pytorchjob-controller", "training.kubeflow.org/replica-type")?;
        let follows_master = position.role == "worker" && pod.env("MASTER_ADDR").is_some();
        let rank = position.ordinal.map(|index| index.saturating_add(follows_master.into()));
        Some(Position { rank, stated_size: pod.env_number("PET_NNODES"), ..position })
    }

    fn gang(&self) -> GangScope {
        GangScope::Workload
    }

    fn roles(&self, job: &Value) -> Vec<Role> {
        ["Master", "Worker"].map(|name| unfinished(job, &job["spec"]["pytorchReplicaSpecs"], name)).into()
    }
}

fn position(pod: &PodFacts, operator: &str, role_key: &str) -> Option<Position> {
    pod.tag("training.kubeflow.org/operator-name").filter(|name| *name == operator)?;
    Some(Position {
        role: pod.text(role_key),
        ordinal: pod.number("training.kubeflow.org/replica-index").or(Some(0)),
        ..within(pod.tag("training.kubeflow.org/job-name")?)
    })
}

fn unfinished(job: &Value, specs: &Value, name: &str) -> Role {
    let all = role(&name.to_lowercase(), &specs[name]["template"], count(&specs[name]["replicas"], 1));
    let succeeded = count(&job["status"]["replicaStatuses"][name]["succeeded"], 0);
    Role { pods: all.pods.saturating_sub(succeeded), has_finished_pods: succeeded > 0, ..all }
}
