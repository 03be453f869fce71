use cliquet_api::claims::{Channel, allocated_channel, asks_for_channel, configured_domain};
use cliquet_api::names::{DRIVER, GPU_DRIVER, label};
use k8s_openapi::api::core::v1::NodeSelector;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimSpec, ResourceClaimTemplate};

use super::{ALL_GPUS, DeviceRequest, DomainUid, Meta};

/// What a claim or a template asks for.
#[derive(Debug, Default)]
pub(crate) struct Wants {
    pub gpus: i64,
    pub devices: Vec<DeviceRequest>,
    pub has_channel: bool,
    /// The uid of the domain that its config names.
    pub domain: Option<DomainUid>,
}

#[derive(Debug)]
pub(crate) struct Claim {
    pub meta: Meta,
    pub wants: Wants,
    /// The name and uid of the Pod that owns it.
    pub owner: Option<(String, String)>,
    /// The names and uids of the Pods that it is reserved for.
    pub consumers: Vec<(String, String)>,
    /// On a direct claim, the name of its domain.
    pub domain_name: Option<String>,
    pub is_allocated: bool,
    /// The driver, pool and name of each device that it keeps from others, but for a channel.
    pub held: Vec<[String; 3]>,
    pub channel: Option<Channel>,
    /// The nodes that reach its devices, if it is allocated and not all do.
    pub reach: Option<NodeSelector>,
}

#[derive(Debug)]
pub(crate) struct Template {
    pub meta: Meta,
    pub wants: Wants,
    /// The uid of the domain for which it was generated.
    pub made_for: Option<DomainUid>,
    pub finalizers: Vec<String>,
}

impl Wants {
    fn read(spec: &ResourceClaimSpec) -> Self {
        let mut wants = Self {
            gpus: 0,
            devices: Vec::new(),
            has_channel: asks_for_channel(spec),
            domain: configured_domain(spec).as_deref().map(DomainUid::new),
        };
        let Some(devices) = &spec.devices else { return wants };
        for request in devices.requests.iter().flatten() {
            wants.devices.extend(DeviceRequest::read(request));
            let exact =
                request.exactly.as_ref().map(|it| (&it.device_class_name, &it.allocation_mode, it.count));
            let preferred = request.first_available.iter().flatten().next();
            let preferred = preferred.map(|it| (&it.device_class_name, &it.allocation_mode, it.count));
            let Some((class, mode, count)) = exact.or(preferred) else { continue };
            let only_monitors = request.exactly.as_ref().is_some_and(|it| it.admin_access == Some(true));
            if class == GPU_DRIVER && !only_monitors {
                let count = if mode.as_deref() == Some("All") { ALL_GPUS } else { count.unwrap_or(1) };
                wants.gpus = wants.gpus.saturating_add(count);
            }
        }
        wants
    }
}

impl Claim {
    pub(super) fn read(meta: Meta, claim: ResourceClaim) -> Self {
        let status = claim.status.unwrap_or_default();
        let results =
            status.allocation.iter().flat_map(|it| &it.devices).flat_map(|it| &it.results).flatten();
        let held = results.filter(|it| it.driver != DRIVER && it.admin_access != Some(true));
        let held = held.map(|it| [&it.driver, &it.pool, &it.device].map(String::clone)).collect();
        let owner = claim.metadata.owner_references.into_iter().flatten().find(|owner| owner.kind == "Pod");
        Self {
            meta,
            wants: Wants::read(&claim.spec),
            owner: owner.map(|owner| (owner.name, owner.uid)),
            consumers: status.reserved_for.into_iter().flatten().map(|pod| (pod.name, pod.uid)).collect(),
            domain_name: claim.metadata.labels.and_then(|mut labels| labels.remove(label::DOMAIN)),
            is_allocated: status.allocation.is_some(),
            held,
            channel: status.allocation.as_ref().and_then(|allocation| allocated_channel(allocation).ok()),
            reach: status.allocation.and_then(|allocation| allocation.node_selector),
        }
    }

    /// The uid of its domain. A DeviceClass can name one too, which shows only in the allocation.
    pub fn domain(&self) -> Option<&str> {
        self.channel.as_ref().map(|channel| channel.domain_uid.as_str()).or(self.wants.domain.as_deref())
    }

    pub fn is_owned_by(&self, pod: &Meta) -> bool {
        self.owner.as_ref().is_some_and(|(_, uid)| *uid == pod.uid)
    }
}

impl Template {
    pub(super) fn read(meta: Meta, template: &ResourceClaimTemplate) -> Self {
        let made_for = template
            .metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get(label::DOMAIN_UID))
            .map(|uid| DomainUid::new(uid));
        Self {
            meta,
            wants: Wants::read(&template.spec.spec),
            made_for,
            finalizers: template.metadata.finalizers.clone().unwrap_or_default(),
        }
    }
}
