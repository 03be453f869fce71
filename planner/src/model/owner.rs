use std::sync::Arc;
use std::time::Duration;

use cliquet_api::eviction::{cure_for_fatal_eviction, is_fatal};
use cliquet_api::intent::{GangScope, Intent};
use cliquet_api::kueue;
use cliquet_api::names::label;
use cliquet_api::parts::{MAX_PARTS, Part, parts};
use cliquet_api::rollout::needs_surge;
use cliquet_api::workloads::{Numbering, Position, Registry, WorkloadId, WorkloadKind};
use k8s_openapi::api::core::v1 as core;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::{PodRequirements, VolumeClaim, limits};

/// A workload with a template whose Pods join a domain, or have claims of their own.
#[derive(Debug, PartialEq)]
pub(crate) struct Owner {
    pub id: WorkloadId,
    pub kind: &'static WorkloadKind,
    pub uid: String,
    pub is_from_helm: bool,
    pub is_staged: bool,
    /// Whether Kueue says when it runs.
    pub is_queued: bool,
    /// After how long it is stopped.
    pub time_limit: Option<Duration>,
    /// That of its kind.
    pub gang: GangScope,
    /// Present if it may fail for a Pod that kubelet has ended, tracked or not: what to change.
    pub fatal_eviction: Option<String>,
    /// Whether it may for one that is deleted rather than evicted.
    pub fails_on_deletion: bool,
    /// Whether it is one run of a CronJob.
    pub is_run: bool,
    /// Whether a rolling update ends no Pod before a further one is ready.
    pub needs_surge: bool,
    /// Those with the index.
    pub roles: Vec<OwnerRole>,
    /// Those without, whose claims may be a hand-written domain's.
    pub claiming_roles: Vec<OwnerRole>,
    /// A StatefulSet's templates for them.
    pub volume_claims: Vec<VolumeClaim>,
    /// The domains that `inject` wrote into its templates, whether or not it has Pods now.
    pub injected: Vec<String>,
}

/// As `workloads::Role`, with its template read.
#[derive(Debug, PartialEq)]
pub(crate) struct OwnerRole {
    pub unit: String,
    pub name: String,
    pub intent: Intent,
    pub requirements: Arc<PodRequirements>,
    pub pods: u32,
    pub replicas: u32,
    pub numbering: Numbering,
    /// None for a role that is nested, or whose Pods come on demand.
    pub parts: Vec<Part>,
    pub has_finished_pods: bool,
    pub is_on_demand: bool,
    pub is_nested: bool,
    /// Whether its controller holds the Pods of a replica or subgroup to one topology domain.
    pub is_exclusive: bool,
}

impl OwnerRole {
    pub fn is_at(&self, position: &Position) -> bool {
        self.unit == position.unit && self.name == position.role
    }
}

impl Owner {
    pub fn role_at(&self, position: &Position) -> Option<&OwnerRole> {
        self.roles.iter().find(|role| role.is_at(position))
    }

    pub fn all_roles(&self) -> impl Iterator<Item = &OwnerRole> + Clone {
        self.roles.iter().chain(&self.claiming_roles)
    }

    pub(super) fn read(
        kind: &'static WorkloadKind,
        metadata: &ObjectMeta,
        object: &Value,
        workloads: Registry,
    ) -> Option<Self> {
        let namespace = metadata.namespace.as_deref()?;
        let mut parts_left = MAX_PARTS;
        let roles = kind.roles(object).into_iter().filter(|role| role.pods > 0 && role.replicas > 0);
        let roles = roles.filter_map(|role| {
            let intent = role.intent();
            (intent.is_some() || role.template.spec.as_ref()?.resource_claims.is_some()).then_some(())?;
            let is_nested = workloads.is_nested(kind, &role);
            let parts =
                Vec::from_iter(parts(kind, object, &role).take(if is_nested { 0 } else { parts_left }));
            parts_left -= parts.len();
            let (spec, metadata) = (role.template.spec?, role.template.metadata.unwrap_or_default());
            let pod = core::Pod { metadata, spec: Some(spec), status: None };
            let requirements =
                PodRequirements::read(&pod, pod.spec.as_ref()?, namespace, &Default::default()).into();
            Some((
                intent.is_some(),
                OwnerRole {
                    unit: role.unit,
                    name: role.name,
                    intent: intent.unwrap_or_default(),
                    requirements,
                    pods: role.pods,
                    replicas: role.replicas,
                    numbering: role.numbering,
                    parts,
                    has_finished_pods: role.has_finished_pods,
                    is_on_demand: role.is_on_demand,
                    is_nested,
                    is_exclusive: !role.exclusive.is_empty(),
                },
            ))
        });
        let (indexed, claiming): (Vec<_>, Vec<_>) = roles.partition(|(has_index, _)| *has_index);
        let [roles, claiming_roles] =
            [indexed, claiming].map(|all| all.into_iter().map(|(_, it)| it).collect());
        let manager = metadata.labels.as_ref().and_then(|labels| labels.get(label::MANAGED_BY));
        let named = kind.templates(object).into_iter().filter_map(|template| {
            Some(object.pointer(&template.metadata)?["labels"][label::DOMAIN].as_str()?.to_owned())
        });
        let list = |pointer| object.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        let volume_claims =
            list("/spec/volumeClaimTemplates").filter_map(|it| Deserialize::deserialize(it).ok());
        let owner = Self {
            volume_claims: volume_claims.map(VolumeClaim::read).collect(),
            fatal_eviction: kind
                .templates(object)
                .iter()
                .find_map(|it| cure_for_fatal_eviction(kind, object, it)),
            fails_on_deletion: list("/spec/podFailurePolicy/rules").any(is_fatal),
            kind,
            uid: metadata.uid.clone().unwrap_or_default(),
            injected: named.collect(),
            id: kind.id(metadata.name.as_ref()?),
            is_from_helm: manager.is_some_and(|manager| manager == "Helm"),
            is_staged: kind.is_staged(object),
            is_queued: metadata.labels.iter().any(|labels| labels.contains_key(kueue::QUEUE)),
            time_limit: limits::of_workload(metadata, object),
            gang: kind.gang(),
            is_run: metadata.owner_references.iter().flatten().any(|owner| owner.kind == "CronJob"),
            needs_surge: needs_surge(kind, object),
            roles,
            claiming_roles,
        };
        (!owner.roles.is_empty() || !owner.claiming_roles.is_empty() || !owner.injected.is_empty())
            .then_some(owner)
    }
}
