use serde_json::Value;

use crate::intent::GangScope;
use crate::workloads::controller::Controller;
use crate::workloads::facts::{PodFacts, count, items, role, text, within};
use crate::workloads::{Position, Role};

/// Its tasks are one replica together, but for those with partitions, each of which is one.
pub struct Job;

impl Controller for Job {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let job = pod.owner("batch.volcano.sh", "Job")?;
        let (task, partition) = (pod.text("volcano.sh/task-spec"), pod.text("volcano.sh/partition-id"));
        Some(Position {
            unit: if partition.is_empty() { String::new() } else { task.clone() },
            replica: partition,
            role: task,
            ordinal: pod.number("volcano.sh/task-index"),
            ..within(job)
        })
    }

    fn gang(&self) -> GangScope {
        GangScope::Workload
    }

    fn roles(&self, job: &Value) -> Vec<Role> {
        let is_active =
            matches!(text(&job["status"]["state"]["phase"]), "" | "Pending" | "Running" | "Restarting");
        let tasks = items(&job["spec"]["tasks"]).filter(|_| is_active).map(|task| {
            let (name, pods) = (text(&task["name"]), count(&task["replicas"], 0));
            let size = count(&task["partitionPolicy"]["partitionSize"], 0);
            let succeeded = count(&job["status"]["taskStatusCount"][name]["phase"]["Succeeded"], 0);
            if size == 0 {
                return Role {
                    pods: pods.saturating_sub(succeeded),
                    has_finished_pods: succeeded > 0,
                    ..role(name, &task["template"], pods)
                };
            }
            let mut partition = role(name, &task["template"], size);
            partition.numbering.runs_through_replicas = true;
            Role {
                unit: name.to_owned(),
                replicas: pods / size,
                has_finished_pods: succeeded > 0,
                ..partition
            }
        });
        tasks.collect()
    }

    fn replica_name(&self, _: &Value, role: &Role, number: u32) -> String {
        if role.unit.is_empty() { String::new() } else { number.to_string() }
    }

    /// Volcano makes no Pod until it has admitted the whole Job, and then all but those that depend on others.
    fn is_staged(&self, job: &Value) -> bool {
        items(&job["spec"]["tasks"]).any(|task| task["dependsOn"].is_object())
    }
}
