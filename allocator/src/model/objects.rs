use std::collections::BTreeMap;
use std::sync::Arc;

use cliquet_api::containers::channel_containers;
use cliquet_api::intent::{BadAnnotation, Intent, waits_for_peers};
use cliquet_api::names::{DOMAIN_FINALIZER, annotation, label};
use cliquet_api::resources::{
    CliqueSpec, CliqueStatus, ComputeDomain, ComputeDomainSpec, ComputeDomainStatus,
};
use cliquet_api::workloads::{Controller, WorkloadId};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::{Kind, Meta, Resources, Selector, Shape, VolumeClaim};

/// NVIDIA's DRA driver for GPUs, and its DeviceClass of whole GPUs.
pub(crate) const GPU_DRIVER: &str = "gpu.nvidia.com";

#[derive(Debug)]
pub(crate) struct Node {
    pub meta: Meta,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<core::Taint>,
    pub allocatable: Resources,
    pub is_cordoned: bool,
    /// Whether the GPU Operator waits for the driver's clients to leave it.
    pub is_paused: bool,
    pub is_ready: bool,
    pub runtime: String,
    /// The wrong clique label that we last corrected, and when.
    pub corrected: Option<(String, Timestamp)>,
}

impl Node {
    pub(super) fn read(meta: Meta, node: core::Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let labels = node.metadata.labels.unwrap_or_default();
        let note = node.metadata.annotations.as_ref().and_then(|all| all.get(annotation::CORRECTED));
        let corrected = note.and_then(|note| note.split_once(' '));
        Self {
            runtime: status.node_info.map(|it| it.container_runtime_version).unwrap_or_default(),
            corrected: corrected.and_then(|(wrong, time)| Some((wrong.to_owned(), time.parse().ok()?))),
            is_paused: labels.iter().any(|(key, value)| label::is_pause(key, value)),
            labels,
            taints: spec.taints.unwrap_or_default(),
            allocatable: Resources::read(status.allocatable.as_ref()),
            is_cordoned: spec.unschedulable == Some(true) || meta.is_deleting,
            is_ready: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
            meta,
        }
    }
}

pub(super) fn gpus(slice: ResourceSlice) -> Option<(String, i64)> {
    let devices = slice.spec.devices.iter().flatten();
    let kinds = devices.filter_map(|device| device.attributes.as_ref()?.get("type")?.string.as_deref());
    let count = kinds.filter(|kind| *kind == "gpu").count().try_into().ok()?;
    (slice.spec.driver == GPU_DRIVER).then_some((slice.spec.node_name?, count))
}

#[derive(Debug)]
pub(crate) struct Ledger {
    pub meta: Meta,
    pub spec: CliqueSpec,
    pub status: Option<CliqueStatus>,
}

#[derive(Debug)]
pub(crate) struct Domain {
    pub meta: Meta,
    pub spec: ComputeDomainSpec,
    pub status: Option<ComputeDomainStatus>,
    pub finalizers: Vec<String>,
    /// Whether we made it for annotated Pods.
    pub is_ours: bool,
    /// If it came from `inject`, the kinds of the workloads that named it.
    pub injected_for: Option<String>,
    /// The clique chosen for it, and the version of the ledger that the choice was made on.
    pub choice: Option<(String, u64)>,
    pub waits_for_peers: Result<bool, BadAnnotation>,
}

impl Domain {
    pub(super) fn read(meta: Meta, domain: ComputeDomain) -> Self {
        let version = domain.annotations().get(annotation::LEDGER_VERSION).and_then(|text| text.parse().ok());
        Self {
            meta,
            is_ours: domain.labels().contains_key(label::GENERATED),
            injected_for: domain.annotations().get(annotation::INJECTED_FOR).cloned(),
            choice: domain
                .annotations()
                .get(annotation::CLIQUE)
                .map(|clique| (clique.clone(), version.unwrap_or(0))),
            waits_for_peers: waits_for_peers(domain.annotations()),
            finalizers: domain.metadata.finalizers.unwrap_or_default(),
            spec: domain.spec,
            status: domain.status,
        }
    }
}

/// What NVIDIA's controller or daemons made for one domain's daemons.
#[derive(Debug)]
pub(crate) struct Leftover {
    pub kind: Kind,
    pub meta: Meta,
    pub domain_uid: String,
    pub finalizers: Vec<String>,
}

impl Leftover {
    pub(super) fn read(kind: Kind, meta: Meta, metadata: ObjectMeta) -> Option<Self> {
        let (domain_uid, finalizers) =
            (metadata.labels?.remove(label::DOMAIN_UID)?, metadata.finalizers.unwrap_or_default());
        // Someone else may have copied the label, but hardly the finalizer.
        let is_nvidias =
            kind == Kind::ComputeDomainClique || finalizers.iter().any(|name| name == DOMAIN_FINALIZER);
        is_nvidias.then_some(Self { kind, meta, domain_uid, finalizers })
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Budget {
    pub selector: Selector,
    pub allowed: usize,
}

impl Budget {
    pub(super) fn read(budget: PodDisruptionBudget) -> Option<Self> {
        let allowed =
            budget.status.and_then(|status| status.disruptions_allowed.try_into().ok()).unwrap_or(0);
        Some(Self { selector: Selector::read(budget.spec?.selector?)?, allowed })
    }
}

/// On a DaemonSet's revisions and Pods.
pub(crate) const REVISION_LABEL: &str = "controller-revision-hash";

/// One version of the daemon's Pod template. The one with the highest number is current.
#[derive(Debug)]
pub(crate) struct Revision {
    pub namespace: String,
    pub number: i64,
    pub hash: String,
}

impl Revision {
    pub(super) fn read(revision: ControllerRevision) -> Option<Self> {
        let hash = revision.labels().get(REVISION_LABEL)?.clone();
        Some(Self { namespace: revision.namespace()?, number: revision.revision, hash })
    }
}

/// A workload with a template whose Pods join a domain, or one with claims that starts in stages or fails with a Pod.
#[derive(Debug, PartialEq)]
pub(crate) struct Owner {
    pub id: WorkloadId,
    pub is_from_helm: bool,
    pub is_staged: bool,
    /// Whether a rule of its `podFailurePolicy` may fail it for a Pod that kubelet has ended, tracked or not.
    pub fails_with_pods: bool,
    pub roles: Vec<OwnerRole>,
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
    pub shape: Arc<Shape>,
    pub pods: u32,
    pub replicas: u32,
    pub first_ordinal: u32,
    pub ordinals: u32,
    pub is_nested: bool,
}

impl Owner {
    pub(super) fn read(controller: &Controller, metadata: &ObjectMeta, object: &Value) -> Option<Self> {
        let namespace = metadata.namespace.as_deref()?;
        let roles = controller.roles(object);
        // Pods of a hand-written domain have no index, only a claim.
        let has_claims = roles
            .iter()
            .filter_map(|role| role.template.spec.as_ref())
            .any(|it| it.resource_claims.is_some());
        let roles = roles.into_iter().filter_map(|role| {
            let is_nested = controller.is_nested(&role);
            let (spec, metadata) = (role.template.spec?, role.template.metadata?);
            let intent = Intent::parse(metadata.annotations.as_ref()).ok()??;
            let joins =
                !channel_containers(&spec, &intent).ok()?.is_empty() && role.pods > 0 && role.replicas > 0;
            let pod = core::Pod { metadata, spec: Some(spec), status: None };
            let shape = Shape::read(&pod, pod.spec.as_ref()?, namespace, &Default::default()).into();
            let (pods, replicas, first_ordinal) = (role.pods, role.replicas, role.first_ordinal);
            joins.then_some(OwnerRole {
                unit: role.unit,
                name: role.name,
                intent,
                shape,
                pods,
                replicas,
                first_ordinal,
                ordinals: role.ordinals,
                is_nested,
            })
        });
        let manager = metadata.labels.as_ref().and_then(|labels| labels.get(label::MANAGED_BY));
        let named = controller.holder().templates(object).into_iter().filter_map(|template| {
            Some(object.pointer(&template.metadata)?["labels"][label::DOMAIN].as_str()?.to_owned())
        });
        let list = |pointer| object.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        let volume_claims =
            list("/spec/volumeClaimTemplates").filter_map(|it| Deserialize::deserialize(it).ok());
        let owner = Self {
            volume_claims: volume_claims.map(VolumeClaim::read).collect(),
            fails_with_pods: list("/spec/podFailurePolicy/rules").any(|rule| rule["action"] == "FailJob"),
            injected: named.collect(),
            id: WorkloadId { kind: controller.kind.to_owned(), name: metadata.name.clone()? },
            is_from_helm: manager.is_some_and(|manager| manager == "Helm"),
            is_staged: (controller.is_staged)(object),
            roles: roles.collect(),
        };
        (!owner.roles.is_empty()
            || !owner.injected.is_empty()
            || ((owner.is_staged || owner.fails_with_pods) && has_claims))
            .then_some(owner)
    }
}
