//! Prepare for one claim.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use cliquet_api::claims::is_uid;
use cliquet_api::names::label;
use cliquet_api::resources::ComputeDomain;
use cliquet_service::cluster::{named, watch};
use cliquet_service::traces::{self, Subject};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::resource::v1::ResourceClaimConsumerReference;
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, ResourceExt};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::{info, warn};

use crate::context::Context;
use crate::context::claims::{fetch, insist};
use crate::context::host_imex;
use crate::state::record::Record;
use crate::state::{Outcome, Ticket, foreign};
use crate::wire::dra::{Claim, Device};

/// Kubelet gives up at 45 s, and then shows its own words instead of our reason.
const DEADLINE: Duration = Duration::from_secs(42);
/// Most calls end sooner, and need no look at their domain or their Pod.
const SLOW: Duration = Duration::from_millis(500);

/// Gives its ticket back when the call ends or is cancelled.
struct Call<'a>(&'a Context, Ticket);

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

pub(crate) async fn prepare(context: &Arc<Context>, claim: &Claim) -> Result<Device> {
    let (began, start, mut names) = (Instant::now(), SystemTime::now(), Names::default());
    let result = wait_and_prepare(context, claim, &mut names).await;
    context.metrics.prepare_seconds.observe(began.elapsed().as_secs_f64());
    let (Claim { namespace, name, uid }, Names { domain_uid, pod }) = (claim, &names);
    let domain = &context.read(|state| state.domain_name(domain_uid)).unwrap_or_default();
    let error = result.as_ref().err().map(|error| format!("{error:#}"));
    match &error {
        None => info!(namespace, domain, domain_uid, pod, claim = name, uid, "prepared"),
        Some(error) => warn!(namespace, domain, domain_uid, pod, claim = name, uid, error, "cannot prepare"),
    }
    traces::record("prepare", Subject { namespace, domain, pod, claim: name }, start, error);
    result
}

/// Waits inside the call until the claim may have its channel, because kubelet retries only after a minute.
async fn wait_and_prepare(context: &Arc<Context>, claim: &Claim, names: &mut Names) -> Result<Device> {
    ensure!(is_uid(&claim.uid), "{:?} is not a claim's uid", claim.uid);
    if let Some(known) = context.read(|state| state.inherited.get(&claim.uid).cloned()) {
        let pool_name = context.settings.node.clone();
        return Ok(Device {
            request_names: known.requests,
            pool_name,
            device_name: known.device,
            cdi_device_ids: known.cdi_ids,
        });
    }
    let (ticket, known) = context.update(|state| state.begin_prepare(&claim.uid))?;
    let (_call, deadline, is_known) = (Call(context, ticket), Instant::now() + DEADLINE, known.is_some());
    let (record, consumers) = match known {
        Some(record) => (record, Vec::new()),
        None => {
            timeout_at(deadline, fetch(context, claim)).await.map_err(|_| stall(context, ticket, None))??
        }
    };
    names.domain_uid.clone_from(&record.domain);
    names.pod = consumers.first().map(|pod| pod.name.clone()).unwrap_or_default();
    let give_up = async {
        sleep(SLOW).await;
        if let Ok(None) = own_domain(context, &record).await {
            return anyhow!(foreign(&record));
        }
        pod_deleted(context, &record.namespace, &consumers).await;
        anyhow!("its Pod is being deleted")
    };
    let device = tokio::select! {
        result = finish_when_admitted(context, ticket, &record, is_known) => result?,
        error = give_up => return Err(error),
        () = sleep_until(deadline) => return Err(stall(context, ticket, Some(&record))),
    };
    Ok(Device {
        request_names: vec![record.request],
        pool_name: context.settings.node.clone(),
        device_name: record.device,
        cdi_device_ids: device.into_iter().collect(),
    })
}

fn stall(context: &Context, ticket: Ticket, record: Option<&Record>) -> anyhow::Error {
    let reason = context.update(|state| {
        let reason = record.and_then(|record| state.wait_reason(ticket, record));
        state.stall(ticket, record.cloned());
        reason
    });
    anyhow!(
        reason.unwrap_or_else(|| format!(
            "the API server was of no help for {DEADLINE:?}; see the plugin's log"
        ))
    )
}

/// The claim's domain, if that is in its namespace.
async fn own_domain(context: &Context, record: &Record) -> Result<Option<PartialObjectMeta<ComputeDomain>>> {
    let api = Api::<ComputeDomain>::namespaced(context.client.clone(), &record.namespace);
    let all = ListParams::default();
    let domains = insist(context, || api.list_metadata(&all)).await?;
    Ok(domains.into_iter().find(|domain| domain.metadata.uid.as_ref() == Some(&record.domain)))
}

/// Kubelet does not cancel the call for a deleted Pod, and holds the Pod's end back until we answer.
async fn pod_deleted(context: &Context, namespace: &str, consumers: &[ResourceClaimConsumerReference]) {
    if let [consumer] = consumers {
        let pods = Api::<PartialObjectMeta<Pod>>::namespaced(context.client.clone(), namespace);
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
    context: &Arc<Context>,
    ticket: Ticket,
    record: &Record,
    mut is_vouched: bool,
) -> Result<Option<String>> {
    loop {
        context.until(|state| state.wait_reason(ticket, record).is_none()).await;
        // No one tells us when the host's IMEX ends.
        host_imex::check(context).await;
        let (own, claim) = (context.clone(), record.clone());
        let finish = move || own.update(|state| state.finish_prepare(&own.files, ticket, &claim, is_vouched));
        match spawn_blocking(finish).await? {
            Outcome::Prepared(device) => return Ok(device),
            Outcome::Refused(reason) => bail!(reason),
            Outcome::Wait(reason) => {
                warn!(namespace = record.namespace, claim = record.name, reason, "a Prepare goes on waiting")
            }
            Outcome::Unvouched => {
                let domain = own_domain(context, record).await?.with_context(|| foreign(record))?;
                let is_hand_written = !domain.labels().contains_key(label::GENERATED);
                ensure!(is_hand_written, "node {} has no NVLink fabric", context.settings.node);
                is_vouched = true;
            }
        }
    }
}
