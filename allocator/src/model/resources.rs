use std::collections::BTreeMap;

use cliquet_api::quantity::amount;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

const COMMON: [&str; 4] = ["nvidia.com/gpu", "cpu", "memory", "pods"];

/// Amounts of resources. The common ones sit in an array, since every plan compares them for every node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Resources {
    common: [i64; COMMON.len()],
    other: BTreeMap<String, i64>,
}

impl Resources {
    pub fn read(list: Option<&BTreeMap<String, Quantity>>) -> Self {
        let mut resources = Self::default();
        resources.overwrite(list);
        resources
    }

    /// What the scheduler charges a node for a Pod. `statuses` may show more than the spec during a resize.
    pub fn of_pod(spec: &PodSpec, statuses: &[ContainerStatus]) -> Self {
        let request = |container: &Container| {
            let mut request = Self::default();
            request.overwrite_with_requests(container.resources.as_ref());
            let status = statuses.iter().find(|status| status.name == container.name);
            let granted = status.and_then(|status| status.resources.as_ref()?.requests.as_ref());
            request.combine(&Self::read(granted), i64::max);
            request
        };
        let (mut total, mut peak) = (Self::default(), Self::default());
        for container in spec.init_containers.iter().flatten() {
            let mut running = request(container);
            running.add(&total);
            peak.combine(&running, i64::max);
            if container.restart_policy.as_deref() == Some("Always") {
                total = running;
            }
        }
        spec.containers.iter().for_each(|container| total.add(&request(container)));
        total.combine(&peak, i64::max);
        total.overwrite(spec.resources.as_ref().and_then(|whole| whole.requests.as_ref()));
        total.add(&Self::read(spec.overhead.as_ref()));
        *total.entry("pods") = 1;
        total
    }

    /// A template has not been through the API server's defaulting of requests to limits.
    fn overwrite_with_requests(&mut self, requirements: Option<&ResourceRequirements>) {
        self.overwrite(requirements.and_then(|it| it.limits.as_ref()));
        self.overwrite(requirements.and_then(|it| it.requests.as_ref()));
    }

    fn overwrite(&mut self, list: Option<&BTreeMap<String, Quantity>>) {
        for (name, quantity) in list.into_iter().flatten() {
            *self.entry(name) = amount(name, quantity).unwrap_or_default().max(0);
        }
    }

    fn entry(&mut self, name: &str) -> &mut i64 {
        match COMMON.iter().position(|common| *common == name) {
            Some(position) => &mut self.common[position],
            None => self.other.entry(name.to_owned()).or_default(),
        }
    }

    fn combine(&mut self, with: &Self, operation: fn(i64, i64) -> i64) {
        for (own, amount) in self.common.iter_mut().zip(with.common) {
            *own = operation(*own, amount);
        }
        for (name, amount) in &with.other {
            let own = self.entry(name);
            *own = operation(*own, *amount);
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.combine(more, i64::saturating_add);
    }

    pub fn sum<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        all.fold(Self::default(), |mut sum, next| {
            sum.add(next);
            sum
        })
    }

    pub fn gpus(&self) -> i64 {
        self.common[0]
    }

    /// Orders requests from small to large: by GPUs, then CPU, then memory.
    pub fn bulk(&self) -> [i64; COMMON.len()] {
        self.common
    }

    /// The first resource of this request that a node lacks.
    pub fn shortage(&self, allocatable: &Self, used: &Self) -> Option<&str> {
        let lacks = |wanted: i64, all: i64, used: i64| wanted > 0 && wanted > all.saturating_sub(used);
        let common =
            (0..COMMON.len()).find(|&at| lacks(self.common[at], allocatable.common[at], used.common[at]));
        common.map(|at| COMMON[at]).or_else(|| {
            let of = |resources: &Self, name: &str| resources.other.get(name).copied().unwrap_or_default();
            let short = self
                .other
                .iter()
                .find(|(name, wanted)| lacks(**wanted, of(allocatable, name), of(used, name)));
            short.map(|(name, _)| name.as_str())
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_charged_its_peak_with_sidecars_and_overhead() {
        let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
        let spec = serde_json::from_value(json!({
            "initContainers": [
                {"name": "sidecar", "restartPolicy": "Always", "resources": cpu("1")},
                {"name": "setup", "resources": cpu("5")},
            ],
            "containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "2", "cpu": "3"}}}],
            "overhead": {"cpu": "100m"},
        }));
        assert_eq!(Resources::of_pod(&spec.unwrap(), &[]).bulk(), [2, 6100, 0, 1]);
    }
}
