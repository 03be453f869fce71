//! Prepare and Unprepare for one claim.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cliquet_api::claims::{allocated_channel, is_uid};
use cliquet_api::names::label;
use cliquet_api::resources::ComputeDomain;
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::{CallError, watch};
use cliquet_service::traces::{self, Subject};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimConsumerReference};
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, ResourceExt};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::{info, warn};

use crate::host_imex;
use crate::inputs::named;
use crate::node::Node;
use crate::record::{FORMAT_VERSION, Record};
use crate::state::{NodeState, Outcome, Ticket, foreign};
use crate::wire::dra::{Claim, Device};

/// Kubelet gives up at 45 s, and then shows its own words instead of our reason.
const DEADLINE: Duration = Duration::from_secs(42);
/// Most calls end sooner, and need no look at their domain or their Pod.
const SLOW: Duration = Duration::from_millis(500);

const RETRIES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// Gives its ticket back when the call ends or is cancelled.
struct Call<'a>(&'a Node, Ticket);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.end_prepare(self.1));
    }
}

/// What a Prepare has found out about its claim, for the log and the trace.
#[derive(Default)]
struct Names {
    domain_uid: String,
    pod: String,
}

pub(crate) async fn prepare(node: &Arc<Node>, claim: &Claim) -> Result<Device> {
    let (began, start, mut names) = (Instant::now(), SystemTime::now(), Names::default());
    let result = wait_and_prepare(node, claim, &mut names).await;
    node.metrics.prepare_seconds.observe(began.elapsed().as_secs_f64());
    let (Claim { namespace, name, uid }, Names { domain_uid, pod }) = (claim, &names);
    let domain = &node.read(|state| state.domain_name(domain_uid)).unwrap_or_default();
    let error = result.as_ref().err().map(|error| format!("{error:#}"));
    match &error {
        None => info!(namespace, domain, domain_uid, pod, claim = name, uid, "prepared"),
        Some(error) => warn!(namespace, domain, domain_uid, pod, claim = name, uid, error, "cannot prepare"),
    }
    traces::record("prepare", Subject { namespace, domain, pod, claim: name }, start, error);
    result
}

/// Waits inside the call until the claim may have its channel, because kubelet retries only after a minute.
async fn wait_and_prepare(node: &Arc<Node>, claim: &Claim, names: &mut Names) -> Result<Device> {
    ensure!(is_uid(&claim.uid), "{:?} is not a claim's uid", claim.uid);
    if let Some(known) = node.read(|state| state.inherited.get(&claim.uid).cloned()) {
        let pool_name = node.settings.node.clone();
        return Ok(Device {
            request_names: known.requests,
            pool_name,
            device_name: known.device,
            cdi_device_ids: known.cdi_ids,
        });
    }
    let (ticket, known) = node.update(|state| state.begin_prepare(&claim.uid))?;
    let (_call, deadline, is_known) = (Call(node, ticket), Instant::now() + DEADLINE, known.is_some());
    let (record, consumers) = match known {
        Some(record) => (record, Vec::new()),
        None => timeout_at(deadline, fetch(node, claim)).await.map_err(|_| stall(node, ticket, None))??,
    };
    names.domain_uid.clone_from(&record.domain);
    names.pod = consumers.first().map(|pod| pod.name.clone()).unwrap_or_default();
    let give_up = async {
        sleep(SLOW).await;
        if let Ok(None) = own_domain(node, &record).await {
            return anyhow!(foreign(&record));
        }
        pod_deleted(node, &record.namespace, &consumers).await;
        anyhow!("its Pod is being deleted")
    };
    let device = tokio::select! {
        result = finish_when_admitted(node, ticket, &record, is_known) => result?,
        error = give_up => return Err(error),
        () = sleep_until(deadline) => return Err(stall(node, ticket, Some(&record))),
    };
    Ok(Device {
        request_names: vec![record.request],
        pool_name: node.settings.node.clone(),
        device_name: record.device,
        cdi_device_ids: device.into_iter().collect(),
    })
}

fn stall(node: &Node, ticket: Ticket, record: Option<&Record>) -> anyhow::Error {
    let reason = node.update(|state| {
        let reason = record.and_then(|record| state.obstacle(ticket, record));
        state.stall(ticket, record.cloned());
        reason
    });
    anyhow!(
        reason.unwrap_or_else(|| format!(
            "the API server was of no help for {DEADLINE:?}; see the plugin's log"
        ))
    )
}

/// Repeats a call for as long as it fails in a way that may pass.
async fn insist<T, F: Future<Output = kube::Result<T>>>(
    node: &Node,
    request: impl Fn() -> F,
) -> Result<T, CallError> {
    let mut backoff = RETRIES;
    loop {
        match node.limiter.call(request()).await {
            Err(error) if error.is_passing() => warn!(%error, "a Prepare waits for the API server"),
            result => return result,
        }
        sleep(backoff.delay()).await;
    }
}

pub(crate) async fn fetch(
    node: &Node,
    claim: &Claim,
) -> Result<(Record, Vec<ResourceClaimConsumerReference>)> {
    let claims = Api::<ResourceClaim>::namespaced(node.client.clone(), &claim.namespace);
    let found = insist(node, || claims.get(&claim.name)).await?;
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
        ..Record::default()
    };
    Ok((record, status.reserved_for.unwrap_or_default()))
}

/// The claim's domain, if that is in its namespace.
async fn own_domain(node: &Node, record: &Record) -> Result<Option<PartialObjectMeta<ComputeDomain>>> {
    let api = Api::<ComputeDomain>::namespaced(node.client.clone(), &record.namespace);
    let all = ListParams::default();
    let domains = insist(node, || api.list_metadata(&all)).await?;
    Ok(domains.into_iter().find(|domain| domain.metadata.uid.as_ref() == Some(&record.domain)))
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

async fn finish_when_admitted(
    node: &Arc<Node>,
    ticket: Ticket,
    record: &Record,
    mut is_vouched: bool,
) -> Result<Option<String>> {
    loop {
        node.until(|state| state.obstacle(ticket, record).is_none()).await;
        // No one tells us when the host's IMEX ends.
        host_imex::check(node).await;
        let (own, claim) = (node.clone(), record.clone());
        let finish = move || own.update(|state| state.finish_prepare(&own.files, ticket, &claim, is_vouched));
        match spawn_blocking(finish).await? {
            Outcome::Prepared(device) => return Ok(device),
            Outcome::Refused(reason) => bail!(reason),
            Outcome::Wait(reason) => {
                warn!(namespace = record.namespace, claim = record.name, reason, "a Prepare goes on waiting")
            }
            Outcome::Unvouched => {
                let domain = own_domain(node, record).await?.with_context(|| foreign(record))?;
                let is_hand_written = !domain.labels().contains_key(label::GENERATED);
                ensure!(is_hand_written, "node {} has no NVLink fabric", node.settings.node);
                is_vouched = true;
            }
        }
    }
}

/// Needs neither the API server nor the GPU driver.
pub(crate) async fn unprepare(node: &Arc<Node>, Claim { namespace, name, uid }: &Claim) -> Result<()> {
    ensure!(is_uid(uid), "{uid:?} is not a claim's uid");
    let (own, node, claim) = (node.clone(), node.clone(), uid.to_owned());
    let undo = move |state: &mut NodeState| {
        node.nvidia.release(&claim)?;
        state.unprepare(&node.files, &claim)
    };
    let result = spawn_blocking(move || own.update(undo)).await?;
    let was_prepared =
        result.inspect_err(|error| warn!(namespace, claim = name, uid, %error, "cannot unprepare"))?;
    info!(namespace, claim = name, uid, was_prepared, "unprepared");
    Ok(())
}
