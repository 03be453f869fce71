//! The little that the planner needs of each API object, read once as it arrives.

mod claims;
mod labels;
mod objects;
mod pod;
mod quota;
mod resources;
mod selectors;
mod shape;
mod volumes;

use std::fmt;
use std::sync::Arc;

pub(crate) use claims::{Claim, Template, Wants};
use cliquet_api::names::{NVIDIA_DAEMON_CLASS, label};
use cliquet_api::resources::{Clique, ComputeDomain, FabricNode, FabricNodeStatus};
use cliquet_api::workloads::CONTROLLERS;
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::resource::v1 as dra;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use labels::{Labels, Selector};
pub(crate) use objects::{
    Budget, Domain, GPU_DRIVER, Ledger, Leftover, Node, Owner, OwnerRole, REVISION_LABEL, Revision,
};
pub(crate) use pod::{Enrolment, Pod, Tracking};
pub(crate) use quota::{Applicant, Billing, Quota};
pub(crate) use resources::{Granted, Resources};
pub(crate) use selectors::{node_matches, tolerates};
use serde::Deserialize;
use serde_json::Value;
pub(crate) use shape::{ClaimSource, Shape, SpreadRule, Term};
pub(crate) use volumes::{Volume, VolumeClaim};

/// Names an object of a known kind. The namespace of a cluster-wide one is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl Key {
    /// A key from its parts.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.namespace, if self.namespace.is_empty() { "" } else { "/" }, self.name)
    }
}

/// The kinds that the allocator reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "they are the API's kinds")]
pub enum Kind {
    Node,
    FabricNode,
    Clique,
    ComputeDomain,
    Pod,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
    PersistentVolumeClaim,
    PersistentVolume,
    /// Only those with no provisioner.
    StorageClass,
    PodDisruptionBudget,
    ResourceQuota,
    /// Only those of the daemon's DaemonSet.
    ControllerRevision,
    /// Only the one that shows that NVIDIA's ComputeDomain half is on.
    DeviceClass,
    /// Only those of NVIDIA's daemons.
    DaemonSet,
    ComputeDomainClique,
    /// The entry of [`CONTROLLERS`] at this position.
    Workload(usize),
}

impl Kind {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        let ours = [
            Self::Node,
            Self::FabricNode,
            Self::Clique,
            Self::ComputeDomain,
            Self::Pod,
            Self::ControllerRevision,
        ];
        let devices = [Self::ResourceClaim, Self::ResourceClaimTemplate, Self::ResourceSlice];
        let constraints = [
            Self::PersistentVolumeClaim,
            Self::PersistentVolume,
            Self::StorageClass,
            Self::PodDisruptionBudget,
            Self::ResourceQuota,
        ];
        let nvidias = [Self::DeviceClass, Self::DaemonSet, Self::ComputeDomainClique];
        ours.into_iter()
            .chain(devices)
            .chain(constraints)
            .chain(nvidias)
            .chain((0..CONTROLLERS.len()).map(Self::Workload))
    }

    /// Whether it is another project's, which a cluster may well lack.
    pub(crate) fn is_optional(self) -> bool {
        matches!(self, Self::Workload(_) | Self::ComputeDomainClique)
    }

    /// Where the API serves it.
    pub fn resource(self) -> ApiResource {
        match self {
            Self::Node => ApiResource::erase::<core::Node>(&()),
            Self::FabricNode => ApiResource::erase::<FabricNode>(&()),
            Self::Clique => ApiResource::erase::<Clique>(&()),
            Self::ComputeDomain => ApiResource::erase::<ComputeDomain>(&()),
            Self::Pod => ApiResource::erase::<core::Pod>(&()),
            Self::ResourceClaim => ApiResource::erase::<dra::ResourceClaim>(&()),
            Self::ResourceClaimTemplate => ApiResource::erase::<dra::ResourceClaimTemplate>(&()),
            Self::ResourceSlice => ApiResource::erase::<dra::ResourceSlice>(&()),
            Self::PersistentVolumeClaim => ApiResource::erase::<core::PersistentVolumeClaim>(&()),
            Self::PersistentVolume => ApiResource::erase::<core::PersistentVolume>(&()),
            Self::StorageClass => ApiResource::erase::<StorageClass>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Self::ResourceQuota => ApiResource::erase::<core::ResourceQuota>(&()),
            Self::ControllerRevision => ApiResource::erase::<ControllerRevision>(&()),
            Self::DeviceClass => ApiResource::erase::<dra::DeviceClass>(&()),
            Self::DaemonSet => ApiResource::erase::<DaemonSet>(&()),
            Self::ComputeDomainClique => {
                let kind = GroupVersionKind::gvk("resource.nvidia.com", "v1beta1", "ComputeDomainClique");
                ApiResource::from_gvk_with_plural(&kind, "computedomaincliques")
            }
            Self::Workload(position) => {
                let entry = &CONTROLLERS[position];
                let kind = GroupVersionKind::gvk(entry.group, entry.version, entry.kind);
                ApiResource::from_gvk_with_plural(&kind, entry.plural)
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Meta {
    pub key: Key,
    pub uid: String,
    pub version: u64,
    pub is_deleting: bool,
}

impl Meta {
    fn of(metadata: &Value) -> Self {
        let text = |field| metadata[field].as_str().unwrap_or_default();
        Self {
            key: Key::new(text("namespace"), text("name")),
            uid: text("uid").to_owned(),
            version: text("resourceVersion").parse().unwrap_or_default(),
            is_deleting: metadata["deletionTimestamp"].is_string(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Node(Arc<Node>),
    Fabric(Arc<FabricNodeStatus>),
    Ledger(Arc<Ledger>),
    Domain(Arc<Domain>),
    Pod(Arc<Pod>),
    Claim(Arc<Claim>),
    Template(Arc<Template>),
    /// A node's name, and the GPUs that it offers through DRA.
    Gpus(String, i64),
    VolumeClaim(Arc<VolumeClaim>),
    Volume(Arc<Volume>),
    StaticClass,
    Budget(Arc<Budget>),
    Quota(Arc<Quota>),
    Owner(Arc<Owner>),
    Revision(Arc<Revision>),
    Leftover(Arc<Leftover>),
    /// NVIDIA's ComputeDomain half is on.
    Rival,
}

impl Body {
    /// Whether only parts that no plan reads differ, as after most updates of a status. Those that we write are never
    /// the same, since a write rests on their version.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Owner(own), Self::Owner(other)) => own == other,
            (Self::Budget(own), Self::Budget(other)) => own == other,
            (Self::VolumeClaim(own), Self::VolumeClaim(other)) => own == other,
            (Self::Volume(own), Self::Volume(other)) => own == other,
            _ => false,
        }
    }
}

/// One version of one API object.
#[derive(Clone, Debug)]
pub struct Object {
    pub(crate) kind: Kind,
    pub(crate) key: Key,
    pub(crate) version: u64,
    /// `None` if it has no bearing on any plan.
    pub(crate) body: Option<Body>,
}

impl Object {
    /// Reads an object. One that does not fit its schema is an error, and must not stop the others.
    pub fn read(kind: Kind, value: &Value) -> Result<Self, serde_json::Error> {
        fn typed<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, serde_json::Error> {
            T::deserialize(value)
        }
        let (meta, metadata) = (Meta::of(&value["metadata"]), || typed::<ObjectMeta>(&value["metadata"]));
        let (key, version) = (meta.key.clone(), meta.version);
        let body = match kind {
            Kind::Node => Some(Body::Node(Node::read(meta, typed(value)?).into())),
            Kind::FabricNode => typed::<Option<_>>(&value["status"])?.map(Body::Fabric),
            Kind::Clique => {
                let spec = typed::<Option<_>>(&value["spec"])?.unwrap_or_default();
                Some(Body::Ledger(Ledger { meta, spec, status: typed(&value["status"])? }.into()))
            }
            Kind::ComputeDomain => Some(Body::Domain(Domain::read(meta, typed(value)?).into())),
            Kind::Pod => {
                let granted = typed::<Option<_>>(&value["status"])?.unwrap_or_default();
                Pod::read(meta, &typed(value)?, &granted).map(|pod| Body::Pod(pod.into()))
            }
            Kind::ResourceClaim => Some(Body::Claim(Claim::read(meta, typed(value)?).into())),
            Kind::DeviceClass => (key.name == NVIDIA_DAEMON_CLASS).then_some(Body::Rival),
            Kind::ResourceClaimTemplate
                if value["metadata"]["labels"][label::TEMPLATE_TARGET] == "Daemon" =>
            {
                Leftover::read(kind, meta, metadata()?).map(|it| Body::Leftover(it.into()))
            }
            Kind::DaemonSet | Kind::ComputeDomainClique => {
                Leftover::read(kind, meta, metadata()?).map(|it| Body::Leftover(it.into()))
            }
            Kind::ResourceClaimTemplate => Some(Body::Template(Template::read(meta, &typed(value)?).into())),
            Kind::ResourceSlice => objects::gpus(typed(value)?).map(|(node, count)| Body::Gpus(node, count)),
            Kind::PersistentVolumeClaim => Some(Body::VolumeClaim(VolumeClaim::read(typed(value)?).into())),
            Kind::PersistentVolume => Volume::read(typed(value)?).map(|volume| Body::Volume(volume.into())),
            Kind::StorageClass => {
                (value["provisioner"] == volumes::NO_PROVISIONER).then_some(Body::StaticClass)
            }
            Kind::PodDisruptionBudget => {
                Budget::read(typed(value)?).map(|budget| Body::Budget(budget.into()))
            }
            Kind::ResourceQuota => Quota::read(typed(value)?).map(|quota| Body::Quota(quota.into())),
            Kind::ControllerRevision => Revision::read(typed(value)?).map(|it| Body::Revision(it.into())),
            Kind::Workload(position) => Owner::read(&CONTROLLERS[position], &metadata()?, value)
                .map(|owner| Body::Owner(owner.into())),
        };
        Ok(Self { kind, key, version, body })
    }

    /// The same object, deleted.
    pub fn deleted(self) -> Self {
        Self { body: None, ..self }
    }
}
