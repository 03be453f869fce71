//! Reading a claim from the API server, and ending one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use cliquet_api::claims::{allocated_channel, is_uid};
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::CallError;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimConsumerReference};
use kube::Api;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Context;
use crate::state::NodeState;
use crate::state::record::{FORMAT_VERSION, Record};
use crate::wire::dra::Claim;

const RETRIES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// Repeats a call for as long as it fails in a way that may pass.
pub async fn insist<T, F: Future<Output = kube::Result<T>>>(
    context: &Context,
    request: impl Fn() -> F,
) -> Result<T, CallError> {
    let mut backoff = RETRIES;
    loop {
        match context.limiter.call(request()).await {
            Err(error) if error.is_passing() => warn!(%error, "a Prepare waits for the API server"),
            result => return result,
        }
        sleep(backoff.delay()).await;
    }
}

pub(crate) async fn fetch(
    context: &Context,
    claim: &Claim,
) -> Result<(Record, Vec<ResourceClaimConsumerReference>)> {
    let claims = Api::<ResourceClaim>::namespaced(context.client.clone(), &claim.namespace);
    let found = insist(context, || claims.get(&claim.name)).await?;
    ensure!(found.metadata.uid.as_ref() == Some(&claim.uid), "it has been replaced by another of that name");
    let status = found.status.unwrap_or_default();
    let channel = allocated_channel(&status.allocation.context("it is not allocated")?)?;
    ensure!(channel.node == context.settings.node, "it is allocated on node {}", channel.node);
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

/// Needs neither the API server nor the GPU driver.
pub(crate) async fn unprepare(context: &Arc<Context>, Claim { namespace, name, uid }: &Claim) -> Result<()> {
    ensure!(is_uid(uid), "{uid:?} is not a claim's uid");
    let (own, context, claim) = (context.clone(), context.clone(), uid.to_owned());
    let undo = move |state: &mut NodeState| {
        context.nvidia.release(&claim)?;
        state.unprepare(&context.files, &claim)
    };
    let result = spawn_blocking(move || own.update(undo)).await?;
    let was_prepared =
        result.inspect_err(|error| warn!(namespace, claim = name, uid, %error, "cannot unprepare"))?;
    info!(namespace, claim = name, uid, was_prepared, "unprepared");
    Ok(())
}
