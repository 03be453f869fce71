//! How LeaderWorkerSet and JobSet group their Pods within a replica, and keep the groups apart.

use serde_json::Value;

use super::Exclusive;
use super::facts::count;

/// LeaderWorkerSet puts the leader on top of the first subgroup if only the workers divide evenly.
pub(super) fn extra_leaders(size: u32, subgroup_size: u32) -> u32 {
    u32::from(size.checked_rem(subgroup_size) == Some(1))
}

pub(super) fn subgroup_size(set: &Value) -> u32 {
    count(&set["spec"]["leaderWorkerTemplate"]["subGroupPolicy"]["subGroupSize"], 0)
}

pub(super) fn of_leader_worker_set(set: &Value) -> Vec<Exclusive> {
    let subgroups = exclusive(
        set,
        "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology",
        "leaderworkerset.sigs.k8s.io/subgroup-key",
    )
    .zip(Some(subgroup_size(set)).filter(|size| *size > 0))
    .map(|(rule, size)| Exclusive { subgroup_size: Some(size), ..rule });
    let replicas = exclusive(
        set,
        "leaderworkerset.sigs.k8s.io/exclusive-topology",
        "leaderworkerset.sigs.k8s.io/group-key",
    );
    replicas.into_iter().chain(subgroups).collect()
}

/// The annotation on a Job's template overrules that on the set.
pub(super) fn of_replicated_job(set: &Value, job: &Value) -> Option<Exclusive> {
    let rule = |object| {
        exclusive(object, "alpha.jobset.sigs.k8s.io/exclusive-topology", "jobset.sigs.k8s.io/job-key")
    };
    rule(&job["template"]).or_else(|| rule(set))
}

fn exclusive(object: &Value, annotation: &str, label: &'static str) -> Option<Exclusive> {
    let key = object["metadata"]["annotations"][annotation].as_str().filter(|key| !key.is_empty())?;
    Some(Exclusive { topology_key: key.to_owned(), label, subgroup_size: None })
}
