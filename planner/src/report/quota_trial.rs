//! Whether the ResourceQuotas would admit Pods that are only planned, for `kubectl cliquet plan`.

use std::collections::HashMap;

use crate::model::{DOMAINS, Key};
use crate::schedule::applicant;
use crate::snapshot::Snapshot;

/// What the groups so far would take, by quota and resource.
#[derive(Default)]
pub struct QuotaTrial {
    of_all: HashMap<(Key, String), i64>,
    /// Also by workload, with the Pods that it has already.
    of_each: HashMap<(Key, String, String), i64>,
}

/// Why a group would not be admitted.
#[derive(Clone, Debug)]
pub struct QuotaRefusal {
    /// It names the quota and the resource.
    pub message: String,
    /// Whether its workload is too much even with nothing else in its namespace.
    pub is_for_good: bool,
}

impl QuotaTrial {
    /// Charges a group's Pods, which the snapshot has and the quotas' own counts do not.
    ///
    /// `existing` further Pods of it are taken to be like these.
    pub fn charge(
        &mut self,
        snapshot: &Snapshot,
        workload: &str,
        pods: &[Key],
        existing: usize,
        is_new_domain: bool,
    ) -> Option<QuotaRefusal> {
        let namespace = &pods.first()?.namespace;
        let pods = pods.iter().filter_map(|key| snapshot.pod(key));
        let applicants = Vec::from_iter(pods.map(|pod| applicant(snapshot, &pod.requirements, 1)));
        let mut refusals = Vec::new();
        for quota in snapshot.quotas_in(namespace) {
            for (resource, limit, cost) in quota.charges(&applicants) {
                let cost = if resource == DOMAINS { is_new_domain.into() } else { cost };
                let (key, resource) = (Key::new(namespace, &quota.name), resource.to_owned());
                let own =
                    self.of_each.entry((key.clone(), resource.clone(), workload.to_owned())).or_default();
                *own = own
                    .saturating_add(cost)
                    .saturating_add((cost / applicants.len().max(1) as i64).saturating_mul(existing as i64));
                let total = self.of_all.entry((key, resource.clone())).or_default();
                *total = total.saturating_add(cost);
                if cost > 0 && *total > limit.left() {
                    let unit = if resource.ends_with("cpu") { "m" } else { "" };
                    let message = format!(
                        "these manifests need {total}{unit} of {resource}, and the ResourceQuota {} has {}{unit} of its {}{unit} left",
                        quota.name,
                        limit.left(),
                        limit.hard
                    );
                    refusals.push(QuotaRefusal { message, is_for_good: *own > limit.hard });
                }
            }
        }
        refusals.into_iter().min_by_key(|it| !it.is_for_good)
    }
}
