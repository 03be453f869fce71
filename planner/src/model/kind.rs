//! The kinds of API object that plans rest on.

use cliquet_api::driver::Driver;
use cliquet_api::resources::{Clique, ComputeDomain, Drain, FabricNode, Gang, Move};
use cliquet_api::workloads::{Registry, WorkloadKind};
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::resource::v1 as dra;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::core::{ApiResource, GroupVersionKind};

/// The kinds that the allocator reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "they are the API's kinds")]
pub enum Kind {
    Node,
    FabricNode,
    Clique,
    Gang,
    Move,
    Drain,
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
    DeviceClass,
    /// In one of the versions that clusters serve.
    DeviceTaintRule(&'static str),
    /// Kubernetes' own, likewise.
    PodGroup(&'static str),
    /// The ResourceSlices of channels.
    ChannelSlice,
    /// Only ours.
    ProvisioningRequest,
    /// Only those of our ProvisioningRequests.
    PodTemplate,
    /// Only those of NVIDIA's daemons.
    DaemonSet,
    ComputeDomainClique,
    /// One that sizes are read from.
    Workload(&'static WorkloadKind),
}

impl Kind {
    /// Those that only an allocator that asks for nodes may read.
    pub const FOR_PROVISIONING: [Self; 2] = [Self::ProvisioningRequest, Self::PodTemplate];

    /// Every kind.
    pub fn all(workloads: Registry) -> impl Iterator<Item = Self> {
        let ours = [
            Self::Node,
            Self::FabricNode,
            Self::Clique,
            Self::Gang,
            Self::Move,
            Self::Drain,
            Self::ComputeDomain,
            Self::Pod,
            Self::ControllerRevision,
        ];
        let devices =
            [Self::ResourceClaim, Self::ResourceClaimTemplate, Self::ResourceSlice, Self::DeviceClass];
        let constraints = [
            Self::PersistentVolumeClaim,
            Self::PersistentVolume,
            Self::StorageClass,
            Self::PodDisruptionBudget,
            Self::ResourceQuota,
        ];
        let nvidias = [Self::DaemonSet, Self::ComputeDomainClique, Self::ChannelSlice];
        ours.into_iter()
            .chain(devices)
            .chain(constraints)
            .chain(nvidias)
            .chain(["v1alpha3", "v1beta2", "v1"].map(Self::DeviceTaintRule))
            .chain(["v1alpha2", "v1alpha3", "v1beta1"].map(Self::PodGroup))
            .chain(Self::FOR_PROVISIONING)
            .chain(workloads.sized().map(Self::Workload))
    }

    /// Whether it bears on plans while the nodes run this driver.
    pub fn is_read_under(self, driver: Driver) -> bool {
        match self {
            Self::FabricNode | Self::ControllerRevision | Self::DaemonSet | Self::ComputeDomainClique => {
                driver == Driver::Cliquet
            }
            Self::ChannelSlice => driver == Driver::Nvidia,
            _ => true,
        }
    }

    /// Whether a cluster may well lack it, as another project's or as newer than the installed chart.
    pub fn is_optional(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Workload(_)
                | ComputeDomainClique
                | Gang
                | Move
                | Drain
                | DeviceTaintRule(_)
                | PodGroup(_)
                | ProvisioningRequest
        )
    }

    /// Where the API serves it.
    pub fn resource(self) -> ApiResource {
        let named = |group, version, kind, plural| {
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
        };
        match self {
            Self::Node => ApiResource::erase::<core::Node>(&()),
            Self::FabricNode => ApiResource::erase::<FabricNode>(&()),
            Self::Clique => ApiResource::erase::<Clique>(&()),
            Self::Gang => ApiResource::erase::<Gang>(&()),
            Self::Move => ApiResource::erase::<Move>(&()),
            Self::Drain => ApiResource::erase::<Drain>(&()),
            Self::ComputeDomain => ApiResource::erase::<ComputeDomain>(&()),
            Self::Pod => ApiResource::erase::<core::Pod>(&()),
            Self::ResourceClaim => ApiResource::erase::<dra::ResourceClaim>(&()),
            Self::ResourceClaimTemplate => ApiResource::erase::<dra::ResourceClaimTemplate>(&()),
            Self::ResourceSlice | Self::ChannelSlice => ApiResource::erase::<dra::ResourceSlice>(&()),
            Self::PersistentVolumeClaim => ApiResource::erase::<core::PersistentVolumeClaim>(&()),
            Self::PersistentVolume => ApiResource::erase::<core::PersistentVolume>(&()),
            Self::StorageClass => ApiResource::erase::<StorageClass>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Self::ResourceQuota => ApiResource::erase::<core::ResourceQuota>(&()),
            Self::ControllerRevision => ApiResource::erase::<ControllerRevision>(&()),
            Self::DeviceClass => ApiResource::erase::<dra::DeviceClass>(&()),
            Self::DaemonSet => ApiResource::erase::<DaemonSet>(&()),
            Self::PodTemplate => ApiResource::erase::<core::PodTemplate>(&()),
            Self::DeviceTaintRule(version) => {
                named("resource.k8s.io", version, "DeviceTaintRule", "devicetaintrules")
            }
            Self::PodGroup(version) => named("scheduling.k8s.io", version, "PodGroup", "podgroups"),
            Self::ProvisioningRequest => {
                named("autoscaling.x-k8s.io", "v1", "ProvisioningRequest", "provisioningrequests")
            }
            Self::ComputeDomainClique => {
                named("resource.nvidia.com", "v1beta1", "ComputeDomainClique", "computedomaincliques")
            }
            Self::Workload(entry) => named(entry.group, entry.version, entry.name, entry.plural),
        }
    }
}
