//! Refuses a gang of more segments than the allocator takes.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::intent::{BadAnnotation, GangScope, MAX_SEGMENTS};
use cliquet_api::names::annotation::GANG;
use cliquet_api::parts::{MAX_PARTS, parts};
use cliquet_api::workloads::WorkloadKind;
use serde_json::Value;

use crate::Policy;

pub(crate) fn check_gang_size(
    kind: &WorkloadKind,
    object: &Value,
    policy: &Policy,
) -> Result<(), BadAnnotation> {
    let (mut gangs, mut parts_left) = (BTreeMap::<_, BTreeSet<_>>::new(), MAX_PARTS);
    for role in &kind.roles_when_running(object) {
        let Some(intent) = role.intent() else { continue };
        let scope = intent.gang.or(policy.gang).unwrap_or(kind.gang());
        for part in parts(kind, object, role).take(if scope == GangScope::Domain { 0 } else { parts_left }) {
            parts_left -= 1;
            let replica = (scope == GangScope::Replica).then(|| (role.unit.clone(), part.replica));
            let domains = gangs.entry(replica).or_default();
            domains.insert(part.domain);
            if domains.len() > MAX_SEGMENTS {
                let problem = format!(
                    "more than the limit of {MAX_SEGMENTS} segments would start together; make them fewer, or set it to domain"
                );
                return Err(BadAnnotation::new(GANG, scope, problem));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cliquet_api::names::annotation::{INDEX, SEGMENT_SIZE};
    use serde_json::json;

    use super::*;

    fn verdict(object: Value) -> Result<(), String> {
        let policy = Policy::default();
        check_gang_size(policy.workloads.kind_of(&object).unwrap(), &object, &policy)
            .map_err(|it| it.to_string())
    }

    fn template(gang: &str) -> Value {
        let containers = json!([{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "4"}}}]);
        json!({"metadata": {"annotations": {INDEX: "0", SEGMENT_SIZE: "1", GANG: gang}}, "spec": {"containers": containers}})
    }

    #[test]
    fn a_gang_past_the_limit_is_refused_unless_its_segments_start_alone() {
        let job = |pods: usize, gang| {
            verdict(
                json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"parallelism": pods, "template": template(gang)}}),
            )
        };
        assert_eq!([job(MAX_SEGMENTS, "workload"), job(1 << 30, "domain")], [Ok(()), Ok(())]);
        assert!(
            [MAX_SEGMENTS + 1, 1 << 30].iter().all(|pods| job(*pods, "workload").unwrap_err().contains(GANG))
        );
    }

    #[test]
    fn billions_of_replicas_whose_ranks_overflow_are_not_gone_through() {
        let group = |hosts: i32, replicas: i32| json!({"groupName": "g", "numOfHosts": hosts, "replicas": replicas, "template": template("replica")});
        let groups = [group(i32::MAX, 0), group(i32::MAX, 0), group(i32::MAX, 0), group(2, i32::MAX)];
        assert_eq!(
            verdict(
                json!({"apiVersion": "ray.io/v1", "kind": "RayCluster", "spec": {"workerGroupSpecs": groups}})
            ),
            Ok(())
        );
    }
}
