//! Reading an API object of any kind.

use std::sync::Arc;

use cliquet_api::names::{NVIDIA_DAEMON_CLASS, TEMPLATE_DEVICE, label};
use cliquet_api::resources::{DrainSpec, FabricNodeStatus};
use cliquet_api::workloads::Registry;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::provisioning::domain_of;
use super::volumes::{DEFAULT_CLASS, NO_PROVISIONER};
use super::{
    Budget, Claim, DeviceClass, Domain, GangRecord, Key, Kind, Ledger, Leftover, Meta, MoveRecord, Node,
    Owner, Pod, ProvisioningRequest, Quota, Revision, Slice, TaintRule, Template, Volume, VolumeClaim,
};

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Node(Arc<Node>),
    Fabric(Arc<FabricNodeStatus>),
    Ledger(Arc<Ledger>),
    Gang(Arc<GangRecord>),
    Move(Arc<MoveRecord>),
    Drain(Arc<DrainSpec>),
    Domain(Arc<Domain>),
    Pod(Arc<Pod>),
    Claim(Arc<Claim>),
    Template(Arc<Template>),
    Slice(Arc<Slice>),
    /// The node that offers its channel.
    ChannelOffer(Arc<str>),
    DeviceClass(Arc<DeviceClass>),
    TaintRule(Arc<TaintRule>),
    /// How many of its Pods the scheduler binds together. It is 0 if each goes alone.
    PodGroup(usize),
    ProvisioningRequest(Arc<ProvisioningRequest>),
    /// The domain that it is for.
    PodTemplate(Arc<Key>),
    VolumeClaim(Arc<VolumeClaim>),
    Volume(Arc<Volume>),
    StaticClass {
        is_default: bool,
    },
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
            (Self::PodGroup(own), Self::PodGroup(other)) => own == other,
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
                Some(Body::Ledger(Ledger::read(meta, spec, typed(&value["status"])?).into()))
            }
            Kind::Gang => Some(Body::Gang(GangRecord { meta, spec: typed(&value["spec"])? }.into())),
            Kind::Move => Some(Body::Move(MoveRecord::read(meta, typed(&value["spec"])?).into())),
            Kind::Drain => Some(Body::Drain(typed(&value["spec"])?)),
            Kind::ComputeDomain => Some(Body::Domain(Domain::read(meta, typed(value)?).into())),
            Kind::Pod => {
                let granted = typed::<Option<_>>(&value["status"])?.unwrap_or_default();
                // The field is newer than our types.
                let group = value["spec"]["schedulingGroup"]["podGroupName"].as_str().map(Box::from);
                Pod::read(meta, &typed(value)?, &granted, workloads)
                    .map(|pod| Body::Pod(Pod { group, ..pod }.into()))
            }
            Kind::ResourceClaim => Some(Body::Claim(Claim::read(meta, typed(value)?).into())),
            Kind::DeviceClass if key.name == NVIDIA_DAEMON_CLASS => Some(Body::NvidiaDriver),
            Kind::DeviceClass => Some(Body::DeviceClass(DeviceClass::read(&value["spec"]).into())),
            Kind::DeviceTaintRule(_) => {
                TaintRule::read(&value["spec"]).map(|rule| Body::TaintRule(rule.into()))
            }
            Kind::PodGroup(_) => Some(Body::PodGroup(
                typed::<Option<_>>(&value["spec"]["schedulingPolicy"]["gang"]["minCount"])?.unwrap_or(0),
            )),
            Kind::ProvisioningRequest => {
                ProvisioningRequest::read(meta, value).map(|it| Body::ProvisioningRequest(it.into()))
            }
            Kind::PodTemplate => domain_of(&meta, value).map(|domain| Body::PodTemplate(domain.into())),
            Kind::ResourceClaimTemplate
                if value["metadata"]["labels"][label::TEMPLATE_TARGET] == "Daemon" =>
            {
                Leftover::read(kind, meta, metadata()?).map(|it| Body::Leftover(it.into()))
            }
            Kind::DaemonSet | Kind::ComputeDomainClique => {
                Leftover::read(kind, meta, metadata()?).map(|it| Body::Leftover(it.into()))
            }
            Kind::ResourceClaimTemplate => Some(Body::Template(Template::read(meta, &typed(value)?).into())),
            Kind::ResourceSlice => Slice::read(typed(value)?).map(|slice| Body::Slice(slice.into())),
            Kind::ChannelSlice => {
                let mut devices = value["spec"]["devices"].as_array().into_iter().flatten();
                let has_channel = devices.any(|device| device["name"] == TEMPLATE_DEVICE);
                value["spec"]["nodeName"]
                    .as_str()
                    .filter(|_| has_channel)
                    .map(|it| Body::ChannelOffer(it.into()))
            }
            Kind::PersistentVolumeClaim => Some(Body::VolumeClaim(VolumeClaim::read(typed(value)?).into())),
            Kind::PersistentVolume => Volume::read(typed(value)?).map(|volume| Body::Volume(volume.into())),
            Kind::StorageClass => (value["provisioner"] == NO_PROVISIONER).then(|| Body::StaticClass {
                is_default: value["metadata"]["annotations"][DEFAULT_CLASS] == "true",
            }),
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
