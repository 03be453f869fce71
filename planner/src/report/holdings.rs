//! What each namespace has of the racks now. The meter sums it over time.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::names::{GPU, GPU_DRIVER, TEMPLATE_CLASS};
use jiff::Timestamp;
use serde::Serialize;

use crate::model::{DOMAINS, Pod, devices_of};
use crate::snapshot::{NodeInfo, Snapshot};

/// Those of one namespace. No GPU counts twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holdings {
    /// Those of its Pods that are bound and have neither ended nor outlasted their grace period, with or without a channel.
    pub used_gpus: i64,
    /// Those that are idle, on nodes and in racks that it has to itself or that are saved for it.
    pub closed_gpus: i64,
    /// Those of its spares that nobody has borrowed.
    pub spare_gpus: i64,
    /// Those that its domains are on.
    pub nodes: usize,
    /// Its ComputeDomains.
    pub domains: usize,
    /// Its entries of the queue.
    pub waiting_groups: usize,
    /// Its limits on GPUs, domains and channels.
    pub quotas: Vec<QuotaUse>,
    /// Whether a Pod's grace period runs, so that time alone will change these.
    #[serde(skip)]
    pub is_ending: bool,
}

/// One limit of a ResourceQuota.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QuotaUse {
    /// The quota's name.
    pub quota: String,
    /// What it limits: `GPUs`, `claimed GPUs`, `domains` or `channels`.
    pub of: &'static str,
    /// As Kubernetes counts it, which includes Pods that wait.
    pub used: i64,
    /// The limit.
    pub hard: i64,
}

/// `waiting` has the namespace of each entry of the queue.
pub(super) fn holdings<'a>(
    snapshot: &'a Snapshot,
    waiting: impl Iterator<Item = &'a str>,
    now: Timestamp,
) -> BTreeMap<String, Holdings> {
    let mut all = BTreeMap::<&str, Holdings>::new();
    for node in snapshot.nodes.all() {
        let mut idle = node.supply().map_or(0, |it| it.gpus());
        for (namespace, gpus) in used_on(snapshot, node, now) {
            all.entry(namespace).or_default().used_gpus += gpus;
            idle = (idle - gpus).max(0);
        }
        for pod in
            node.pods().filter(|pod| pod.ends_by.is_some_and(|end| now < end) && has_gpus_or_claims(pod))
        {
            all.entry(&pod.meta.key.namespace).or_default().is_ending = true;
        }
        let of_pods =
            node.pods().filter(|pod| has_gpus_or_claims(pod)).filter_map(|pod| snapshot.domain_key_of(pod));
        let present = node.holders.iter().map(|it| &it.domain).chain(of_pods);
        for namespace in BTreeSet::from_iter(present.map(|key| key.namespace.as_str())) {
            all.entry(namespace).or_default().nodes += 1;
        }
        if idle == 0 || node.sickness().is_some() {
            continue;
        }
        let spare_of = node.spare.as_ref().and_then(|it| snapshot.domain_by_uid(&it.domain));
        if let Some(domain) = spare_of.filter(|_| node.holders.is_empty()) {
            all.entry(&domain.meta.key.namespace).or_default().spare_gpus += idle;
        } else if let Some(namespace) = closed_by(snapshot, node) {
            all.entry(namespace).or_default().closed_gpus += idle;
        }
    }
    snapshot.all_domains().for_each(|it| all.entry(&it.meta.key.namespace).or_default().domains += 1);
    waiting.for_each(|namespace| all.entry(namespace).or_default().waiting_groups += 1);
    let shown = [
        (format!("requests.{GPU}"), "GPUs"),
        (devices_of(GPU_DRIVER), "claimed GPUs"),
        (DOMAINS.to_owned(), "domains"),
        (devices_of(TEMPLATE_CLASS), "channels"),
    ];
    for (namespace, quota) in snapshot.all_quotas() {
        for (limit, of) in shown.iter().filter_map(|(resource, of)| Some((quota.limits.get(resource)?, *of)))
        {
            let (quota, used, hard) = (quota.name.clone(), limit.used, limit.hard);
            all.entry(namespace).or_default().quotas.push(QuotaUse { quota, of, used, hard });
        }
    }
    all.into_iter().map(|(namespace, it)| (namespace.to_owned(), it)).collect()
}

fn has_gpus_or_claims(pod: &Pod) -> bool {
    pod.requirements.demand.has_gpus() || !pod.requirements.claims.is_empty()
}

fn used_on<'a>(
    snapshot: &'a Snapshot,
    node: &'a NodeInfo,
    now: Timestamp,
) -> impl Iterator<Item = (&'a str, i64)> {
    // Kubelet reports the end seconds late, and a dead node never does.
    let is_running = move |pod: &Pod| pod.bound_to.is_some() && pod.ends_by.is_none_or(|end| now < end);
    let bound = node.pods().filter(move |pod| is_running(pod) && has_gpus_or_claims(pod));
    let namespaces = BTreeSet::from_iter(bound.clone().map(|pod| pod.meta.key.namespace.as_str()));
    let each = namespaces.into_iter().map(move |namespace| {
        let own =
            bound.clone().filter(|pod| pod.meta.key.namespace == namespace).map(|pod| &*pod.requirements);
        let gpus = match node.supply() {
            Some(supply) => supply.gpus_of(&snapshot.demand_on(node, own)),
            // A customer sees no nodes.
            None => own.map(|pod| snapshot.demand_of(pod, |_| true).least_gpus()).sum(),
        };
        (namespace, gpus)
    });
    each.filter(|(_, gpus)| *gpus > 0)
}

/// The namespace for which other groups are kept off a node.
fn closed_by<'a>(snapshot: &'a Snapshot, node: &'a NodeInfo) -> Option<&'a str> {
    let holder = node.holders.iter().find(|it| it.is_exclusive).map(|it| &it.domain);
    let saver = || Some(&snapshot.domain_by_uid(node.tainted_for().or(node.nvidia_domain())?)?.meta.key);
    let of_rack = || {
        let ledger = snapshot.ledger(node.clique.as_ref()?)?;
        Some(ledger.spec.domains.iter().find(|it| it.exclusive)?.namespace.as_str())
    };
    holder.or_else(saver).map(|key| key.namespace.as_str()).or_else(of_rack)
}
