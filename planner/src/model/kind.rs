//! The kinds of API object that plans rest on.

use cliquet_api::resources::{Clique, ComputeDomain, FabricNode, Gang};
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
    /// One that sizes are read from.
    Workload(&'static WorkloadKind),
}

impl Kind {
    /// Every kind.
    pub fn all(workloads: Registry) -> impl Iterator<Item = Self> {
        let ours = [
            Self::Node,
            Self::FabricNode,
            Self::Clique,
            Self::Gang,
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
            .chain(workloads.sized().map(Self::Workload))
    }

    /// Whether a cluster may well lack it, as another project's or as newer than the installed chart.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Workload(_) | Self::ComputeDomainClique | Self::Gang)
    }

    /// Where the API serves it.
    pub fn resource(self) -> ApiResource {
        match self {
            Self::Node => ApiResource::erase::<core::Node>(&()),
            Self::FabricNode => ApiResource::erase::<FabricNode>(&()),
            Self::Clique => ApiResource::erase::<Clique>(&()),
            Self::Gang => ApiResource::erase::<Gang>(&()),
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
            Self::Workload(entry) => {
                let kind = GroupVersionKind::gvk(entry.group, entry.version, entry.name);
                ApiResource::from_gvk_with_plural(&kind, entry.plural)
            }
        }
    }
}
