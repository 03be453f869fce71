//! What Pods ask of a node in amounts, and whether it has that.

use std::collections::BTreeMap;

use cliquet_api::containers::is_gpu_resource;
use cliquet_api::names::GPU;
use cliquet_api::quantity::amount;
use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Deserialize;

const COMMON: [&str; 4] = [GPU, "cpu", "memory", "pods"];
/// As a number of claimed GPUs: as many as the node has.
pub(crate) const ALL_GPUS: i64 = i64::MAX;

/// Amounts of resources and of claimed GPUs. A GPU counts the same however it is asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Demand {
    /// In an array, since every plan compares them for every node.
    common: [i64; COMMON.len()],
    other: BTreeMap<String, i64>,
    /// Devices of NVIDIA's DeviceClass.
    claimed_gpus: i64,
}

/// GPUs however they are asked for, CPU, memory and Pods. It orders demands from small to large.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bulk([i64; COMMON.len()]);

/// The most that one node can give.
#[derive(Clone, Copy)]
pub(crate) struct Supply<'a> {
    pub allocatable: &'a Demand,
    /// If it offers its GPUs in both ways, they are the same ones.
    pub dra_gpus: i64,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Shortage<'a> {
    /// It has the GPUs, and others use them.
    BusyGpus,
    Of(&'a str),
}

/// What kubelet has granted a Pod as a whole. Its status says so from Kubernetes 1.35, which is newer than our types.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Granted {
    resources: Option<ResourceRequirements>,
    allocated_resources: Option<BTreeMap<String, Quantity>>,
}

impl Demand {
    pub fn read(list: Option<&BTreeMap<String, Quantity>>) -> Self {
        let mut resources = Self::default();
        resources.overwrite(list);
        resources
    }

    /// What the scheduler charges a node for a Pod, in any state of a resize.
    pub fn of_pod(spec: &PodSpec, status: Option<&PodStatus>, whole: &Granted) -> Self {
        let conditions = status.iter().flat_map(|status| &status.conditions).flatten();
        let is_infeasible = conditions
            .into_iter()
            .any(|it| it.type_ == "PodResizePending" && it.reason.as_deref() == Some("Infeasible"));
        let resized = |asked: Self, applied: Option<&ResourceRequirements>, allocated: &Option<_>| {
            let Some(applied) = applied else { return asked };
            let mut most = if is_infeasible { Self::default() } else { asked };
            [&applied.requests, allocated]
                .iter()
                .for_each(|it| most.combine(&Self::read(it.as_ref()), i64::max));
            most
        };
        let lists = status.iter().flat_map(|it| [&it.container_statuses, &it.init_container_statuses]);
        let statuses: Vec<_> = lists.flatten().flatten().collect();
        let mut total = Self::peak(spec, |container| {
            let mut asked = Self::default();
            asked.overwrite_with_requests(container.resources.as_ref());
            match statuses.iter().find(|status| status.name == container.name) {
                Some(status) => resized(asked, status.resources.as_ref(), &status.allocated_resources),
                None => asked,
            }
        });
        if let Some(asked) = spec.resources.as_ref().and_then(|whole| whole.requests.as_ref()) {
            let whole =
                resized(Self::read(Some(asked)), whole.resources.as_ref(), &whole.allocated_resources);
            asked.keys().for_each(|name| *total.entry(name) = whole.get(name));
        }
        total.add(&Self::read(spec.overhead.as_ref()));
        *total.entry("pods") = 1;
        total
    }

    pub fn limits_of(spec: &PodSpec) -> Self {
        let mut total =
            Self::peak(spec, |it| Self::read(it.resources.as_ref().and_then(|it| it.limits.as_ref())));
        total.overwrite(spec.resources.as_ref().and_then(|whole| whole.limits.as_ref()));
        total.add(&Self::read(spec.overhead.as_ref()));
        total
    }

    /// The most that a Pod's containers have at one time.
    fn peak(spec: &PodSpec, amount_of: impl Fn(&Container) -> Self) -> Self {
        let (mut total, mut peak) = (Self::default(), Self::default());
        for container in spec.init_containers.iter().flatten() {
            let mut running = amount_of(container);
            running.add(&total);
            peak.combine(&running, i64::max);
            if container.restart_policy.as_deref() == Some("Always") {
                total = running;
            }
        }
        spec.containers.iter().for_each(|container| total.add(&amount_of(container)));
        total.combine(&peak, i64::max);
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
        self.claimed_gpus = operation(self.claimed_gpus, with.claimed_gpus);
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

    pub fn get(&self, name: &str) -> i64 {
        match COMMON.iter().position(|common| *common == name) {
            Some(position) => self.common[position],
            None => self.other.get(name).copied().unwrap_or_default(),
        }
    }

    /// Also parts of one, and those for virtual machines.
    pub fn has_any_kind_of_gpu(&self) -> bool {
        self.has_gpus() || self.other.iter().any(|(name, amount)| *amount > 0 && is_gpu_resource(name))
    }

    pub fn has_gpus(&self) -> bool {
        self.common[0] > 0 || self.claimed_gpus > 0
    }

    /// However they are asked for, on the node where they are fewest.
    pub fn least_gpus(&self) -> i64 {
        self.least_bulk().0[0]
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        *self.entry(name) = amount;
    }

    /// As a container's requests.
    pub fn quantities(&self) -> BTreeMap<&str, String> {
        let all = COMMON
            .into_iter()
            .zip(self.common)
            .chain(self.other.iter().map(|(name, it)| (name.as_str(), *it)));
        let asked = all.filter(|(name, amount)| *name != "pods" && *amount > 0);
        asked
            .map(|(name, amount)| (name, format!("{amount}{}", if name == "cpu" { "m" } else { "" })))
            .collect()
    }

    pub fn add_claimed_gpus(&mut self, gpus: i64) {
        self.claimed_gpus = self.claimed_gpus.saturating_add(gpus);
    }

    pub fn bulk(&self) -> Bulk {
        self.bulk_with(self.claimed_gpus)
    }

    /// On the node where it takes least.
    pub fn least_bulk(&self) -> Bulk {
        self.bulk_with(if self.claimed_gpus == ALL_GPUS { 1 } else { self.claimed_gpus })
    }

    fn bulk_with(&self, claimed_gpus: i64) -> Bulk {
        Bulk(self.common).plus(Bulk([claimed_gpus, 0, 0, 0]))
    }
}

impl Bulk {
    pub fn plus(self, more: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].saturating_add(more.0[at])))
    }

    pub fn times(self, count: usize) -> Self {
        Self(self.0.map(|amount| amount.saturating_mul(count as i64)))
    }

    pub fn sum(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), Self::plus)
    }

    pub fn is_within(self, most: Self) -> bool {
        self.0.iter().zip(&most.0).all(|(amount, most)| amount <= most)
    }
}

impl Supply<'_> {
    pub fn gpus(self) -> i64 {
        self.allocatable.common[0].max(self.dra_gpus)
    }

    /// How many a demand takes here.
    pub fn gpus_of(self, demand: &Demand) -> i64 {
        demand.common[0].saturating_add(demand.claimed_gpus.min(self.dra_gpus))
    }

    pub fn free_gpus(self, used: &Demand) -> i64 {
        self.gpus().saturating_sub(self.gpus_of(used)).max(0)
    }

    pub fn free(self, used: &Demand) -> Bulk {
        let left = |at: usize| self.allocatable.common[at].saturating_sub(used.common[at]).max(0);
        Bulk([self.free_gpus(used), left(1), left(2), left(3)])
    }

    /// The first thing that is asked for and not left.
    pub fn shortage<'d>(self, asked: &'d Demand, used: &Demand) -> Option<Shortage<'d>> {
        let all = self.allocatable;
        let lacks = |wanted: i64, all: i64, used: i64| wanted > 0 && wanted > all.saturating_sub(used);
        let claimed = if asked.claimed_gpus == ALL_GPUS { self.dra_gpus.max(1) } else { asked.claimed_gpus };
        if asked.common[0] > all.common[0] {
            Some(Shortage::Of(GPU))
        } else if claimed > self.dra_gpus {
            Some(Shortage::Of("gpu.nvidia.com devices"))
        } else if self.gpus_of(asked) > self.free_gpus(used)
            || lacks(asked.common[0], all.common[0], used.common[0])
            || lacks(claimed, self.dra_gpus, used.claimed_gpus)
        {
            Some(Shortage::BusyGpus)
        } else if let Some(at) =
            (1..COMMON.len()).find(|&at| lacks(asked.common[at], all.common[at], used.common[at]))
        {
            Some(Shortage::Of(COMMON[at]))
        } else {
            let short =
                asked.other.iter().find(|(name, wanted)| lacks(**wanted, all.get(name), used.get(name)));
            short.map(|(name, _)| Shortage::Of(name))
        }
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
        assert_eq!(Demand::of_pod(&spec.unwrap(), None, &Granted::default()).bulk(), Bulk([2, 6100, 0, 1]));
    }

    #[test]
    fn a_node_that_offers_its_gpus_in_both_ways_has_each_once() {
        let by_resource = |gpus| Demand { common: [gpus, 0, 0, 0], ..Demand::default() };
        let by_claim = |claimed_gpus| Demand { claimed_gpus, ..Demand::default() };
        let supply = Supply { allocatable: &by_resource(4), dra_gpus: 4 };
        assert_eq!(supply.shortage(&by_claim(2), &by_resource(2)), None);
        assert_eq!(supply.shortage(&by_claim(3), &by_resource(2)), Some(Shortage::BusyGpus));
        assert_eq!(supply.shortage(&by_resource(1), &by_claim(ALL_GPUS)), Some(Shortage::BusyGpus));
        assert_eq!(supply.shortage(&by_claim(ALL_GPUS), &Demand::default()), None);
    }
}
