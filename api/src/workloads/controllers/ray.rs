use serde_json::Value;

use crate::intent::GangScope;
use crate::workloads::controller::Controller;
use crate::workloads::facts::{PodFacts, count, items, role, text, within};
use crate::workloads::{Position, Role};

const REPLICA_INDEX: &str = "ray.io/worker-group-replica-index";

/// RayJobs and RayServices run as RayClusters.
pub struct RayCluster;

impl Controller for RayCluster {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let cluster = pod.tag("ray.io/cluster")?;
        let is_multi_host = pod.tag("ray.io/worker-group-replica-name").is_some();
        Some(Position {
            unit: pod.text("ray.io/group"),
            replica: if is_multi_host { pod.text(REPLICA_INDEX) } else { String::new() },
            ordinal: pod.number(if is_multi_host { "ray.io/replica-host-index" } else { REPLICA_INDEX }),
            ..within(cluster)
        })
    }

    fn gang(&self) -> GangScope {
        GangScope::Replica
    }

    fn roles(&self, cluster: &Value) -> Vec<Role> {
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
    }

    fn replica_name(&self, cluster: &Value, role: &Role, number: u32) -> String {
        let is_multi_host = |it: &Value| it["groupName"] == role.unit && count(&it["numOfHosts"], 1) > 1;
        match items(&cluster["spec"]["workerGroupSpecs"]).any(is_multi_host) {
            true => number.to_string(),
            false => String::new(),
        }
    }

    fn is_told_by_pod(&self, pod: &PodFacts) -> bool {
        pod.tag(REPLICA_INDEX).is_some()
    }

    fn cure_for_no_numbers(&self) -> Option<&str> {
        Some("KubeRay numbers its Pods from version 1.6, or with the feature gate RayMultiHostIndexing")
    }
}
