//! Whether workloads have made all their Pods. Some make each only once the last is ready. No I/O.

use std::collections::BTreeSet;

use cliquet_api::containers::channel_containers;
use cliquet_api::domain::domain_name;
use cliquet_api::intent::{Intent, MAX_GROUP_SIZE};
use cliquet_api::workloads::{Role, controller_of};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::facts::{Facts, Owner};
use super::subject::{DOMAIN, Subject};
use crate::cluster::has_ended;

impl Owner {
    /// How many Pods of a role have a channel, or with a name that of this domain.
    fn count(&self, role: &Role, only: Option<&str>, facts: &Facts) -> usize {
        let (template, all) = (role.template.clone(), role.pods as usize * role.replicas as usize);
        let pod = Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
        let Ok(Some(intent)) = Intent::parse(Some(pod.annotations())) else {
            let is_meant = facts.domain_name(&pod).is_some_and(|name| only.is_none_or(|only| only == name));
            return if is_meant { all } else { 0 };
        };
        if !pod.spec.iter().any(|spec| channel_containers(spec, &intent).is_ok_and(|it| !it.is_empty())) {
            return 0;
        }
        let Some(only) = only else { return all };
        let places =
            (0..role.replicas).flat_map(|replica| (0..role.pods).map(move |number| (replica, number)));
        let positions = places.take(MAX_GROUP_SIZE as usize).map(|(replica, number)| {
            role.position(self.id.clone(), self.kind.replica_name(&self.object, role, replica), number)
        });
        positions.filter(|position| domain_name(&intent, position).is_ok_and(|name| name == only)).count()
    }
}

/// How many Pods with a channel the subject is meant to have.
pub fn expected(subject: &Subject, facts: &Facts) -> usize {
    let only = (subject.kind == DOMAIN).then_some(subject.name.as_str());
    let roles =
        facts.owners.iter().flat_map(|it| it.kind.roles(&it.object).into_iter().map(move |role| (it, role)));
    // The steps of a workflow come and go, and none is meant to wait for the next.
    let made = roles
        .filter(|(_, role)| !role.is_on_demand)
        .map(|(owner, role)| owner.count(&role, only, facts))
        .fold(0, usize::saturating_add);
    let intents = || facts.pods.iter().filter_map(|pod| Intent::parse(Some(pod.annotations())).ok()?);
    let is_segment = only.is_some() && intents().any(|it| it.segment_size.is_some());
    let declared = intents().filter_map(|it| it.size).max().filter(|_| only.is_some() && !is_segment);
    // Owners count only what is left to do, except for a stated size, for one segment, and within a JobSet's Jobs.
    let unfinished: BTreeSet<_> =
        facts.pods.iter().filter(|pod| !has_ended(pod)).filter_map(controller_of).collect();
    let is_counted = |pod: &&Pod| {
        let is_nested = subject.workloads.position_of(pod).workload.kind == "JobSet";
        declared.is_some()
            || is_segment
            || (is_nested && controller_of(pod).is_some_and(|it| unfinished.contains(&it)))
    };
    let has_succeeded = |pod: &&Pod| pod.status.iter().any(|it| it.phase.as_deref() == Some("Succeeded"));
    let done = facts.pods.iter().filter(has_succeeded).filter(is_counted).count();
    declared.map_or(made, |size| size as usize).saturating_sub(done)
}

#[cfg(test)]
mod tests {
    use cliquet_api::names::{POD_CLAIM, label};
    use cliquet_api::workloads::Registry;
    use cliquet_simulation::build::{Json, indexed, job, object};
    use cliquet_simulation::controllers::pods_of;
    use serde_json::{Value, json};

    use super::*;

    /// For a workload whose first Pod has succeeded.
    fn expected_of(subject: &str, object: Value) -> usize {
        let admitted = json!({"metadata": {"labels": {label::DOMAIN: "nvlink-0"}}, "spec": {"resourceClaims": [{"name": POD_CLAIM}]}});
        let mut pods: Vec<_> = pods_of(&object).into_iter().map(|pod| pod.with(admitted.clone())).collect();
        pods[0]["status"] = json!({"phase": "Succeeded"});
        let kind = Registry::default().kind_of(&object).unwrap();
        let id = kind.id(object.name());
        let (pods, owners) = (serde_json::from_value(json!(pods)).unwrap(), vec![Owner { id, kind, object }]);
        expected(
            &Subject::parse(subject, Registry::default()).unwrap(),
            &Facts { pods, owners, ..Facts::default() },
        )
    }

    #[test]
    fn a_pod_that_has_succeeded_is_taken_off_once() {
        let plain = job("j", 4, &indexed(0, 4));
        let jobs = json!([{"name": "w", "replicas": 1, "template": {"spec": plain["spec"]}}]);
        let set =
            object("jobset.x-k8s.io/v1alpha2", "JobSet", "s").with(json!({"spec": {"replicatedJobs": jobs}}));
        let plain = plain.with(json!({"status": {"succeeded": 1}}));
        for (subject, object) in
            [("job/j", &plain), ("cd/nvlink-0", &plain), ("jobset/s", &set), ("cd/nvlink-0", &set)]
        {
            assert_eq!(expected_of(subject, object.clone()), 3, "{subject}");
        }
    }
}
