//! Prepare and Unprepare for one claim.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cliquet_api::claims::{allocated_channel, is_uid};
use cliquet_api::resources::ComputeDomain;
use cliquet_service::cluster::{call, watch};
use cliquet_service::files::remove_durably;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimConsumerReference};
use kube::Api;
use kube::api::{ListParams, PartialObjectMeta};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::info;

use crate::cdi;
use crate::inputs::named;
use crate::kubelet::dra::{Claim, Device};
use crate::node::Node;
use crate::records::{FORMAT_VERSION, Record};
use crate::state::{NodeState, Verdict, foreign};

/// Kubelet gives up at 45 s, and then shows its own words instead of our reason.
const DEADLINE: Duration = Duration::from_secs(42);
/// Most calls end sooner, and need no look at their domain or their Pod.
const SLOW: Duration = Duration::from_millis(500);

/// Stands for one call in `NodeState::preparing`, until the call ends or is cancelled.
struct Ticket<'a>(&'a Node, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.preparing.remove(&self.1));
    }
}

/// Waits inside the call until the claim may have its channel, because kubelet retries only after a minute.
pub(crate) async fn prepare(node: &Arc<Node>, claim: &Claim) -> Result<Device> {
    ensure!(is_uid(&claim.uid), "{:?} is not a claim's uid", claim.uid);
    let ticket = Ticket(node, node.tickets.fetch_add(1, Ordering::Relaxed));
    let known = node.update(|state| {
        state.preparing.insert(ticket.1, claim.uid.clone());
        state.prepared.get(&claim.uid).cloned().flatten()
    });
    let deadline = sleep(DEADLINE);
    let (is_new, (record, consumers)) = match known {
        Some(record) => (false, (record, Vec::new())),
        None => (true, fetch(node, claim).await?),
    };
    let give_up = async {
        sleep(SLOW).await;
        if let Ok(false) = is_own_domain(node, &record).await {
            return anyhow!(foreign(&record));
        }
        pod_deleted(node, &record.namespace, &consumers).await;
        anyhow!("its Pod is being deleted")
    };
    tokio::select! {
        result = commit_when_admitted(node, &claim.uid, &record, ticket.1, is_new) => result,
        error = give_up => Err(error),
        () = deadline => match node.read(|state| state.admit(&claim.uid, &record)) {
            Verdict::Wait(reason) => bail!("{reason}"),
            _ => bail!("it was not done within {DEADLINE:?}"),
        },
    }
}

async fn fetch(node: &Node, claim: &Claim) -> Result<(Record, Vec<ResourceClaimConsumerReference>)> {
    let found =
        call(Api::<ResourceClaim>::namespaced(node.client.clone(), &claim.namespace).get(&claim.name))
            .await?;
    ensure!(found.metadata.uid.as_ref() == Some(&claim.uid), "it has been replaced by another of that name");
    let status = found.status.unwrap_or_default();
    let channel = allocated_channel(&status.allocation.context("it is not allocated")?)?;
    ensure!(channel.node == node.settings.node, "it is allocated on node {}", channel.node);
    let record = Record {
        version: FORMAT_VERSION,
        namespace: claim.namespace.clone(),
        name: claim.name.clone(),
        domain: channel.domain_uid,
        mode: channel.mode,
        request: channel.request,
        device: channel.device,
        has_channel: false,
        boot_id: String::new(),
    };
    Ok((record, status.reserved_for.unwrap_or_default()))
}

async fn is_own_domain(node: &Node, record: &Record) -> Result<bool> {
    let api = Api::<ComputeDomain>::namespaced(node.client.clone(), &record.namespace);
    let domains = call(api.list_metadata(&ListParams::default())).await?;
    Ok(domains.iter().any(|domain| domain.metadata.uid.as_ref() == Some(&record.domain)))
}

/// Kubelet does not cancel the call for a deleted Pod, and holds the Pod's end back until we answer.
async fn pod_deleted(node: &Node, namespace: &str, consumers: &[ResourceClaimConsumerReference]) {
    if let [consumer] = consumers {
        let pods = Api::<PartialObjectMeta<Pod>>::namespaced(node.client.clone(), namespace);
        let mut changes = watch(pods, named(&consumer.name), |pod| pod.metadata);
        while let Some(change) = changes.next().await {
            let pod = change.into_single().filter(|pod| pod.uid.as_ref() == Some(&consumer.uid));
            if pod.is_none_or(|pod| pod.deletion_timestamp.is_some()) {
                return;
            }
        }
    }
    std::future::pending().await
}

async fn commit_when_admitted(
    node: &Arc<Node>,
    uid: &str,
    record: &Record,
    ticket: u64,
    is_new: bool,
) -> Result<Device> {
    // On the fabric the ledger vouches for the namespace. Off it there is none.
    let mut is_vouched = !is_new;
    loop {
        node.until(|state| {
            !state.preparing.contains_key(&ticket) || !matches!(state.admit(uid, record), Verdict::Wait(_))
        })
        .await;
        if !is_vouched && node.read(|state| state.admit(uid, record)) == Verdict::NoChannel {
            ensure!(is_own_domain(node, record).await?, foreign(record));
            is_vouched = true;
        }
        let (node, uid, record) = (node.clone(), uid.to_owned(), record.clone());
        let attempt = move || {
            node.update(|state| {
                ensure!(state.preparing.contains_key(&ticket), "it was unprepared meanwhile");
                match state.admit(&uid, &record) {
                    Verdict::Channel(channel) => commit(&node, state, uid, record, Some(channel)).map(Some),
                    Verdict::NoChannel if is_vouched => commit(&node, state, uid, record, None).map(Some),
                    Verdict::NoChannel | Verdict::Wait(_) => Ok(None),
                    Verdict::Refuse(reason) => bail!(reason),
                }
            })
        };
        if let Some(device) = spawn_blocking(attempt).await?? {
            return Ok(device);
        }
    }
}

/// The record comes first and goes last, so that no crash leaves a channel that nothing accounts for.
fn commit(
    node: &Node,
    state: &mut NodeState,
    uid: String,
    record: Record,
    channel: Option<u32>,
) -> Result<Device> {
    let record = Record { has_channel: channel.is_some(), boot_id: node.boot_id.clone(), ..record };
    node.records.save(&uid, &record)?;
    state.prepared.insert(uid.clone(), Some(record.clone()));
    let write = |channel| cdi::write(&node.settings.cdi_folder, &node.driver, &uid, record.mode, channel);
    let cdi_device_ids = channel.map(write).transpose()?.into_iter().collect();
    info!(
        uid,
        namespace = record.namespace,
        claim = record.name,
        domain = record.domain,
        channel,
        "prepared"
    );
    Ok(Device {
        request_names: vec![record.request],
        pool_name: state.node.clone(),
        device_name: record.device,
        cdi_device_ids,
    })
}

/// Needs neither the API server nor the GPU driver, and voids every Prepare of the claim that is in flight.
pub(crate) async fn unprepare(node: &Arc<Node>, uid: &str) -> Result<()> {
    ensure!(is_uid(uid), "{uid:?} is not a claim's uid");
    let (node, uid) = (node.clone(), uid.to_owned());
    spawn_blocking(move || {
        node.update(|state| {
            state.preparing.retain(|_, claim| *claim != uid);
            remove_durably(&cdi::path(&node.settings.cdi_folder, &uid))?;
            node.records.remove(&uid)?;
            let was_prepared = state.prepared.remove(&uid).is_some();
            info!(uid, was_prepared, "unprepared");
            Ok(())
        })
    })
    .await?
}
