//! The groups that are in no queue and still need someone to act, for `kubectl cliquet status` and `audit`.

use cliquet_api::reason::Reason;
use serde::Serialize;

use crate::gang::{Ailment, split, still_on_nvidias_daemons, stranded};
use crate::model::{Domain, Pod};
use crate::settings::Settings;
use crate::snapshot::Snapshot;

/// One of them.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AilingGroup {
    /// Its namespace.
    pub namespace: String,
    /// Its ComputeDomain.
    pub domain: String,
    /// `Stranded`, `Split` or `Migrating`.
    pub reason: Reason,
    /// The same in a sentence.
    pub message: String,
    /// What to do.
    pub cure: &'static str,
    /// The GPUs that its Pods hold while others wait, or outside the racks that would hold them all.
    pub wasted_gpus: i64,
}

/// By namespace and name.
pub fn ailing_groups(snapshot: &Snapshot, settings: &Settings) -> Vec<AilingGroup> {
    let all = snapshot.all_domains().filter_map(|domain| {
        let Ailment { wait, wasted, .. } = shut_out(snapshot, domain)
            .or_else(|| stranded(snapshot, domain))
            .or_else(|| split(snapshot, settings, domain))?;
        Some(AilingGroup {
            namespace: domain.meta.key.namespace.clone(),
            domain: domain.meta.key.name.clone(),
            cure: wait.reason.cure(),
            reason: wait.reason,
            message: wait.message,
            wasted_gpus: wasted.into_iter().map(|pod| snapshot.gpus_held_by(pod)).sum(),
        })
    });
    all.collect()
}

/// A new Pod of a job that is still on NVIDIA's daemons. One with our gate is in the queue instead.
fn shut_out<'a>(snapshot: &'a Snapshot, domain: &'a Domain) -> Option<Ailment<'a>> {
    let wait = still_on_nvidias_daemons(snapshot, domain)?;
    let pods =
        snapshot.users(domain).map(|(_, pod)| pod).filter(|pod| pod.is_live() && !pod.awaits_release());
    let (wasted, waiting): (Vec<&Pod>, Vec<_>) = pods.partition(|pod| pod.started.is_some());
    (!waiting.is_empty()).then_some(Ailment { wait, wasted, waiting })
}
