use serde_json::Value;

use crate::intent::GangScope;
use crate::workloads::controller::Controller;
use crate::workloads::facts::{POD_INDEX, PodFacts, count, exclusive, role, within};
use crate::workloads::{Exclusive, Position, Role};

const SUBGROUP_SIZE: &str = "leaderworkerset.sigs.k8s.io/subgroup-size";
const EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";
/// The leader of such a set is in no subgroup. It is ranked after its workers.
const LEADER_EXCLUDED: &str = "LeaderExcluded";

pub struct LeaderWorkerSet;

impl Controller for LeaderWorkerSet {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let set = pod.tag("leaderworkerset.sigs.k8s.io/name")?;
        let ordinal = pod.number("leaderworkerset.sigs.k8s.io/worker-index").or(pod.number(POD_INDEX));
        // The leader has no group index until LeaderWorkerSet's own webhook has run.
        let replica = pod.tag("leaderworkerset.sigs.k8s.io/group-index").or(pod.name().rsplit('-').next());
        let stated_size = pod.number("leaderworkerset.sigs.k8s.io/size");
        let is_excluded =
            pod.tag("leaderworkerset.sigs.k8s.io/subgroup-policy-type") == Some(LEADER_EXCLUDED);
        Some(Position {
            replica: replica?.to_owned(),
            role: if ordinal == Some(0) { "leader" } else { "worker" }.to_owned(),
            ordinal,
            rank: stated_size.filter(|_| is_excluded && ordinal == Some(0)),
            stated_size,
            extra_leaders: extra_leaders(stated_size.unwrap_or(0), pod.number(SUBGROUP_SIZE).unwrap_or(0)),
            ..within(set)
        })
    }

    fn gang(&self) -> GangScope {
        GangScope::Replica
    }

    fn roles(&self, set: &Value) -> Vec<Role> {
        let group = &set["spec"]["leaderWorkerTemplate"];
        let (size, policy) = (count(&group["size"], 1), &group["subGroupPolicy"]);
        let subgroup_size = count(&policy["subGroupSize"], 0);
        let grouped = |mut role: Role, rank| {
            role.numbering.first_rank = (subgroup_size > 0).then_some(rank);
            Role {
                replicas: count(&set["spec"]["replicas"], 1),
                extra_leaders: extra_leaders(size, subgroup_size),
                exclusive: exclusive_rules(set, subgroup_size),
                ..role
            }
        };
        let (worker, is_excluded) =
            (&group["workerTemplate"], policy["subGroupPolicyType"] == LEADER_EXCLUDED);
        let leader = role("leader", group.get("leaderTemplate").unwrap_or(worker), 1);
        vec![
            grouped(leader, if is_excluded { size } else { 0 }),
            grouped(role("worker", worker, size.saturating_sub(1)).starting_at(1), 1),
        ]
    }

    fn replica_name(&self, _: &Value, _: &Role, number: u32) -> String {
        number.to_string()
    }

    fn is_staged(&self, set: &Value) -> bool {
        set["spec"]["startupPolicy"] == "LeaderReady" || set["metadata"]["annotations"][EXCLUSIVE].is_string()
    }

    fn is_told_by_pod(&self, pod: &PodFacts) -> bool {
        pod.tag(SUBGROUP_SIZE).is_some()
    }
}

/// The leader is on top of the first subgroup if only the workers divide evenly.
fn extra_leaders(size: u32, subgroup_size: u32) -> u32 {
    u32::from(size.checked_rem(subgroup_size) == Some(1))
}

fn exclusive_rules(set: &Value, subgroup_size: u32) -> Vec<Exclusive> {
    let subgroups = exclusive(
        set,
        "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology",
        "leaderworkerset.sigs.k8s.io/subgroup-key",
    )
    .filter(|_| subgroup_size > 0)
    .map(|rule| Exclusive { subgroup_size: Some(subgroup_size), ..rule });
    exclusive(set, EXCLUSIVE, "leaderworkerset.sigs.k8s.io/group-key").into_iter().chain(subgroups).collect()
}
