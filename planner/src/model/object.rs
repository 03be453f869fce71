//! Reading an API object of any kind.

use std::sync::Arc;

use cliquet_api::names::{NVIDIA_DAEMON_CLASS, label};
use cliquet_api::resources::FabricNodeStatus;
use cliquet_api::workloads::Registry;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::node::slice_gpus;
use super::volumes::NO_PROVISIONER;
use super::{
    Budget, Claim, CliqueId, Domain, GangRecord, Key, Kind, Ledger, Leftover, Meta, Node, Owner, Pod, Quota,
    Revision, Template, Volume, VolumeClaim,
};

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Node(Arc<Node>),
    Fabric(Arc<FabricNodeStatus>),
    Ledger(Arc<Ledger>),
    Gang(Arc<GangRecord>),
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
    NvidiaDriver,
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
    /// Whether it is a Pod that has done its work, and so will not be replaced.
    pub(crate) has_succeeded: bool,
}

impl Object {
    /// Reads an object. One that does not fit its schema is an error, and must not stop the others.
    pub fn read(kind: Kind, value: &Value, workloads: Registry) -> Result<Self, serde_json::Error> {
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
                let clique = CliqueId::new(&key.name);
                Some(Body::Ledger(Ledger { clique, meta, spec, status: typed(&value["status"])? }.into()))
            }
            Kind::Gang => Some(Body::Gang(GangRecord { meta, spec: typed(&value["spec"])? }.into())),
            Kind::ComputeDomain => Some(Body::Domain(Domain::read(meta, typed(value)?).into())),
            Kind::Pod => {
                let granted = typed::<Option<_>>(&value["status"])?.unwrap_or_default();
                Pod::read(meta, &typed(value)?, &granted, workloads).map(|pod| Body::Pod(pod.into()))
            }
            Kind::ResourceClaim => Some(Body::Claim(Claim::read(meta, typed(value)?).into())),
            Kind::DeviceClass => (key.name == NVIDIA_DAEMON_CLASS).then_some(Body::NvidiaDriver),
            Kind::ResourceClaimTemplate
                if value["metadata"]["labels"][label::TEMPLATE_TARGET] == "Daemon" =>
            {
                Leftover::read(kind, meta, metadata()?).map(|it| Body::Leftover(it.into()))
            }
            Kind::DaemonSet | Kind::ComputeDomainClique => {
                Leftover::read(kind, meta, metadata()?).map(|it| Body::Leftover(it.into()))
            }
            Kind::ResourceClaimTemplate => Some(Body::Template(Template::read(meta, &typed(value)?).into())),
            Kind::ResourceSlice => slice_gpus(typed(value)?).map(|(node, count)| Body::Gpus(node, count)),
            Kind::PersistentVolumeClaim => Some(Body::VolumeClaim(VolumeClaim::read(typed(value)?).into())),
            Kind::PersistentVolume => Volume::read(typed(value)?).map(|volume| Body::Volume(volume.into())),
            Kind::StorageClass => (value["provisioner"] == NO_PROVISIONER).then_some(Body::StaticClass),
            Kind::PodDisruptionBudget => {
                Budget::read(typed(value)?).map(|budget| Body::Budget(budget.into()))
            }
            Kind::ResourceQuota => Quota::read(typed(value)?).map(|quota| Body::Quota(quota.into())),
            Kind::ControllerRevision => Revision::read(typed(value)?).map(|it| Body::Revision(it.into())),
            Kind::Workload(kind) => {
                Owner::read(kind, &metadata()?, value, workloads).map(|owner| Body::Owner(owner.into()))
            }
        };
        let has_succeeded = kind == Kind::Pod && value["status"]["phase"] == "Succeeded";
        Ok(Self { kind, key, version, body, has_succeeded })
    }

    /// The same object, deleted.
    pub fn deleted(self) -> Self {
        Self { body: None, ..self }
    }
}
