use std::collections::BTreeSet;

use serde_json::Value;

use super::kubernetes::job_role;
use crate::intent::GangScope;
use crate::workloads::controller::Controller;
use crate::workloads::facts::{COMPLETION_INDEX, PodFacts, count, exclusive, items, text, within};
use crate::workloads::{Exclusive, Position, Role};

/// A TrainJob runs as a JobSet of the same name.
pub struct JobSet;

impl Controller for JobSet {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let set = pod.tag("jobset.sigs.k8s.io/jobset-name")?;
        Some(Position {
            unit: pod.text("jobset.sigs.k8s.io/replicatedjob-name"),
            replica: pod.text("jobset.sigs.k8s.io/job-index"),
            ordinal: pod.number(COMPLETION_INDEX),
            ..within(set)
        })
    }

    fn gang(&self) -> GangScope {
        GangScope::Workload
    }

    fn roles(&self, set: &Value) -> Vec<Role> {
        let succeeded = |name: &Value| {
            let status = items(&set["status"]["replicatedJobsStatus"]).find(|status| status["name"] == *name);
            status.map_or(0, |status| count(&status["succeeded"], 0))
        };
        let all = || items(&set["spec"]["replicatedJobs"]);
        let unfinished = |job: &Value| count(&job["replicas"], 1).saturating_sub(succeeded(&job["name"]));
        // A Job that starts only once another has completed never needs room beside it, nor does one that waits for that Job.
        let mut later = BTreeSet::new();
        let running =
            BTreeSet::from_iter(all().filter(|job| unfinished(job) > 0).map(|job| text(&job["name"])));
        for job in all() {
            let holds_back = |other: &Value| {
                later.contains(text(&other["name"]))
                    || (other["status"] == "Complete" && running.contains(text(&other["name"])))
            };
            if items(&job["dependsOn"]).any(holds_back) {
                later.insert(text(&job["name"]));
            }
        }
        let jobs = all().filter(|job| !later.contains(text(&job["name"]))).map(|job| Role {
            unit: text(&job["name"]).to_owned(),
            replicas: unfinished(job),
            has_finished_pods: succeeded(&job["name"]) > 0,
            exclusive: Vec::from_iter(exclusive_rule(set, job)),
            ..job_role(&job["template"])
        });
        jobs.collect()
    }

    fn replica_name(&self, _: &Value, _: &Role, number: u32) -> String {
        number.to_string()
    }

    fn is_staged(&self, set: &Value) -> bool {
        set["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder"
            || items(&set["spec"]["replicatedJobs"])
                .any(|job| job["dependsOn"].is_array() || exclusive_rule(set, job).is_some())
    }

    fn is_told_by_pod(&self, _: &PodFacts) -> bool {
        true
    }
}

/// The annotation on a Job's template overrules that on the set.
fn exclusive_rule(set: &Value, job: &Value) -> Option<Exclusive> {
    let rule = |object| {
        exclusive(object, "alpha.jobset.sigs.k8s.io/exclusive-topology", "jobset.sigs.k8s.io/job-key")
    };
    rule(&job["template"]).or_else(|| rule(set))
}
