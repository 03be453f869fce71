use serde_json::Value;

use crate::intent::GangScope;
use crate::workloads::controller::Controller;
use crate::workloads::facts::{COMPLETION_INDEX, POD_INDEX, PodFacts, count, role, text, within};
use crate::workloads::{Position, Role};

/// Each run of a CronJob is a Job, and a workload of its own.
pub struct Job;

impl Controller for Job {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        Some(Position { ordinal: pod.number(COMPLETION_INDEX), ..within(pod.owner("batch", "Job")?) })
    }

    fn gang(&self) -> GangScope {
        GangScope::Workload
    }

    fn roles(&self, job: &Value) -> Vec<Role> {
        vec![job_role(job)]
    }

    fn is_told_by_pod(&self, _: &PodFacts) -> bool {
        true
    }
}

pub(super) fn job_role(job: &Value) -> Role {
    let (spec, succeeded) = (&job["spec"], count(&job["status"]["succeeded"], 0));
    let ended = succeeded.saturating_add(index_count(text(&job["status"]["failedIndexes"])));
    // Without `completions`, the first success ends the making of Pods.
    let remaining = count(&spec["completions"], if succeeded == 0 { u32::MAX } else { 0 });
    let parallelism = count(&spec["parallelism"], 1);
    let pods = parallelism.min(remaining.saturating_sub(ended));
    Role {
        pods,
        has_finished_pods: ended > 0,
        ..role("", &spec["template"], count(&spec["completions"], parallelism))
    }
}

/// Of a list such as `1,3-5`.
fn index_count(list: &str) -> u32 {
    let lengths = list.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    });
    lengths.fold(0, u32::saturating_add)
}

pub struct StatefulSet;

impl Controller for StatefulSet {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        Some(Position { ordinal: pod.number(POD_INDEX), ..within(pod.owner("apps", "StatefulSet")?) })
    }

    fn roles(&self, set: &Value) -> Vec<Role> {
        vec![replicated_role(set).starting_at(count(&set["spec"]["ordinals"]["start"], 0))]
    }

    fn is_staged(&self, set: &Value) -> bool {
        set["spec"]["podManagementPolicy"] != "Parallel"
    }
}

pub struct Deployment;

impl Controller for Deployment {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let revision = pod.tag("pod-template-hash")?;
        Some(within(pod.owner("apps", "ReplicaSet")?.strip_suffix(revision)?.strip_suffix('-')?))
    }

    fn roles(&self, deployment: &Value) -> Vec<Role> {
        vec![replicated_role(deployment)]
    }

    fn is_told_by_pod(&self, _: &PodFacts) -> bool {
        true
    }
}

fn replicated_role(owner: &Value) -> Role {
    role("", &owner["spec"]["template"], count(&owner["spec"]["replicas"], 1))
}
