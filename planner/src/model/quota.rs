//! What a ResourceQuota would refuse, by the API server's rules.

use std::collections::BTreeMap;

use cliquet_api::names::{GPU, GPU_DRIVER};
use cliquet_api::quantity::amount;
use k8s_openapi::api::core::v1::{ResourceQuota, ScopedResourceSelectorRequirement};

use super::PodRequirements;
use super::requirements::Billing;

/// What a quota calls ComputeDomains.
pub(crate) const DOMAINS: &str = "count/computedomains.resource.nvidia.com";

/// What a quota calls the devices of a class.
pub(crate) fn devices_of(class: &str) -> String {
    format!("{class}.deviceclass.resource.k8s.io/devices")
}

/// Pods that are alike, and have yet to be admitted.
pub(crate) struct Applicant<'a> {
    pub requirements: &'a PodRequirements,
    pub pods: usize,
    /// What the claims that would be made for them all cost, by a quota's name for that.
    pub claims: Vec<(String, i64)>,
}

impl Applicant<'_> {
    fn cost(&self, resource: &str) -> i64 {
        let own = match (resource, resource.strip_prefix("limits.")) {
            ("count/pods", _) => 1,
            (_, Some(limited)) => self.requirements.billing.as_ref().map_or(0, |it| it.limits.get(limited)),
            _ => self.requirements.demand.get(resource.trim_start_matches("requests.")),
        };
        self.claims
            .iter()
            .filter(|(name, _)| name == resource)
            .map(|(_, cost)| *cost)
            .fold(own.saturating_mul(self.pods as i64), i64::saturating_add)
    }

    fn is_within(&self, scope: &ScopedResourceSelectorRequirement) -> bool {
        let Billing { priority_class, has_deadline, .. } =
            self.requirements.billing.as_deref().cloned().unwrap_or_default();
        let is_listed = scope.values.iter().flatten().any(|name| *name == priority_class);
        let is_best_effort =
            ["cpu", "memory"].into_iter().all(|name| self.requirements.demand.get(name) == 0);
        match (scope.scope_name.as_str(), scope.operator.as_str()) {
            ("PriorityClass", "In") => is_listed,
            ("PriorityClass", "NotIn") => !is_listed,
            ("PriorityClass", operator) => priority_class.is_empty() == (operator == "DoesNotExist"),
            ("Terminating", _) => has_deadline,
            ("NotTerminating", _) => !has_deadline,
            ("BestEffort", _) => is_best_effort,
            ("NotBestEffort", _) => !is_best_effort,
            ("CrossNamespacePodAffinity", _) => self.requirements.looks_across_namespaces(),
            _ => false,
        }
    }
}

/// What a quota says of one resource.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    pub hard: i64,
    pub used: i64,
}

impl Limit {
    pub fn left(self) -> i64 {
        self.hard.saturating_sub(self.used).max(0)
    }
}

#[derive(Debug)]
pub(crate) struct Quota {
    pub name: String,
    scopes: Vec<ScopedResourceSelectorRequirement>,
    pub limits: BTreeMap<String, Limit>,
    /// All the GPUs that it allows as a resource and by claim, if it limits those for every Pod.
    pub gpus: [Option<i64>; 2],
}

impl Quota {
    pub(super) fn read(quota: ResourceQuota) -> Option<Self> {
        let (spec, status) = (quota.spec.unwrap_or_default(), quota.status?);
        let plain = spec
            .scopes
            .into_iter()
            .flatten()
            .map(|scope_name| ScopedResourceSelectorRequirement { scope_name, ..Default::default() });
        let selected = spec.scope_selector.and_then(|it| it.match_expressions).unwrap_or_default();
        let (hard, scopes) = (status.hard?, Vec::from_iter(plain.chain(selected)));
        let gpus = [format!("requests.{GPU}"), devices_of(GPU_DRIVER)]
            .map(|name| amount(GPU, hard.get(&name).filter(|_| scopes.is_empty())?));
        let limits = hard.into_iter().filter_map(|(name, hard)| {
            let unit = name.trim_start_matches("requests.").trim_start_matches("limits.");
            let used = status.used.as_ref().and_then(|used| amount(unit, used.get(&name)?));
            let limit = Limit { hard: amount(unit, &hard)?, used: used.unwrap_or(0) };
            Some((name, limit))
        });
        Some(Self { name: quota.metadata.name?, scopes, gpus, limits: limits.collect() })
    }

    /// Each resource that it limits, with what these Pods would take of it.
    pub fn charges(&self, pods: &[Applicant]) -> Vec<(&str, Limit, i64)> {
        let counted: Vec<_> =
            pods.iter().filter(|pod| self.scopes.iter().all(|it| pod.is_within(it))).collect();
        let cost = |name: &str| counted.iter().map(|pod| pod.cost(name)).fold(0, i64::saturating_add);
        self.limits.iter().map(|(name, limit)| (name.as_str(), *limit, cost(name))).collect()
    }

    /// The first resource of which it has too little left for all these Pods.
    pub fn shortage(&self, pods: &[Applicant]) -> Option<&str> {
        self.charges(pods).into_iter().find(|(_, limit, cost)| *cost > limit.left()).map(|(name, ..)| name)
    }
}
