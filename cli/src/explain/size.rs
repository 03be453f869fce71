//! Whether workloads have made all their Pods. Some make each only once the last is ready. No I/O.

use cliquet_api::containers::channel_containers;
use cliquet_api::domain::domain_name;
use cliquet_api::intent::{Intent, MAX_GROUP_SIZE};
use cliquet_api::workloads::{Controller, Member, Role, WorkloadId};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::Value;

use super::facts::Facts;
use super::subject::{DOMAIN, Subject};

/// A workload that some of the subject's Pods belong to.
pub struct Owner {
    pub id: WorkloadId,
    pub controller: &'static Controller,
    pub object: Value,
}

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
        let members = places.take(MAX_GROUP_SIZE as usize).map(|(replica, number)| Member {
            workload: self.id.clone(),
            unit: role.unit.clone(),
            replica: self.controller.replica_name(&self.object, role, replica),
            ordinal: Some(role.first_ordinal.saturating_add(number)),
            ..Member::default()
        });
        members.filter(|member| domain_name(&intent, member).is_ok_and(|name| name == only)).count()
    }
}

/// How many Pods with a channel the subject is meant to have.
pub fn expected(subject: &Subject, facts: &Facts) -> usize {
    let only = (subject.kind == DOMAIN).then_some(subject.name.as_str());
    let roles = facts
        .owners
        .iter()
        .flat_map(|it| it.controller.roles(&it.object).into_iter().map(move |role| (it, role)));
    let made = roles.map(|(owner, role)| owner.count(&role, only, facts)).fold(0, usize::saturating_add);
    let intents = facts.pods.iter().filter_map(|pod| Intent::parse(Some(pod.annotations())).ok()?);
    let declared = intents.filter(|it| only.is_some() && it.segment_size.is_none()).filter_map(|it| it.size);
    let wanted = declared.max().map_or(made, |size| size as usize);
    // Which of a Job's ordinals are still to come is not known, only how many.
    let has_succeeded = |pod: &&Pod| pod.status.iter().any(|it| it.phase.as_deref() == Some("Succeeded"));
    wanted.saturating_sub(facts.pods.iter().filter(has_succeeded).filter(|_| only.is_some()).count())
}
