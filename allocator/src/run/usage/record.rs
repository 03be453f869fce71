//! Feeds the meter, and stores its reading for the next leader.

use std::time::Duration;

use cliquet_api::domain::short_hash;
use cliquet_api::names::MANAGER;
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::{CallError, Change, call, watch};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch::Receiver;
use tokio::time::sleep;
use tracing::warn;

use super::counters::{Counters, now};
use super::meter::{Meter, Namespaces, Rates, Reading};

const NAME: &str = "cliquet-usage";
const KEY: &str = "v1";
const LOOK_EVERY: Duration = Duration::from_secs(1);
const STORE_AT_MOST_EVERY: Duration = Duration::from_secs(10);

/// Runs until it is dropped, or no more rates can come.
pub async fn keep_meter(
    client: Client,
    counters: &Counters,
    mut rates: Receiver<Rates>,
    last_term_end: Option<Timestamp>,
) {
    let identity = |it: PartialObjectMeta<Namespace>| (it.name_any(), short_hash(it.uid().as_deref()));
    let mut changes = watch(Api::all(client.clone()), Default::default(), identity);
    let api = Api::default_namespaced(client);
    let (Some(Change::Reset(all)), Ok(())) = (changes.next().await, rates.changed().await) else { return };
    let (mut namespaces, stored) = (Namespaces::from_iter(all), load(&api).await);
    *counters.meter() =
        Some(Meter::resume(stored, last_term_end.unwrap_or_else(now), &rates.borrow(), now()));
    let follow = async {
        loop {
            counters
                .meter()
                .iter_mut()
                .for_each(|it| it.update(&rates.borrow_and_update(), &namespaces, now()));
            tokio::select! {
                Ok(()) = rates.changed() => {}
                Some(change) = changes.next() => match change {
                    Change::Reset(all) => namespaces = all.into_iter().collect(),
                    Change::Apply((name, identity)) => drop(namespaces.insert(name, identity)),
                    Change::Delete((name, _)) => drop(namespaces.remove(&name)),
                },
                else => return,
            }
        }
    };
    let keep_stored = async {
        loop {
            sleep(LOOK_EVERY).await;
            if counters.meter().iter().any(|it| it.is_unsaved(now())) {
                if let Err(error) = store(&api, counters).await {
                    warn!(%error, "cannot write the ConfigMap {NAME}; the namespaces' counters lag until it can be");
                }
                sleep(STORE_AT_MOST_EVERY - LOOK_EVERY).await;
            }
        }
    };
    tokio::select! {
        () = follow => {}
        () = keep_stored => {}
    }
}

async fn load(api: &Api<ConfigMap>) -> Reading {
    let mut backoff = Backoff::default();
    let stored = loop {
        match call(api.get(NAME)).await {
            Ok(stored) => break stored.data.and_then(|mut data| data.remove(KEY)),
            Err(error) => {
                warn!(%error, "cannot read the ConfigMap {NAME}; nothing is metered until it can be")
            }
        }
        sleep(backoff.delay()).await;
    };
    let read = stored.map(|text| serde_json::from_str(&text)).transpose();
    read.inspect_err(|error| warn!(%error, "the ConfigMap {NAME} is damaged; the counters start at zero"))
        .ok()
        .flatten()
        .unwrap_or_default()
}

/// It names the version, so that a write which is long on its way cannot land after a later one.
async fn store(api: &Api<ConfigMap>, counters: &Counters) -> Result<(), CallError> {
    let version = call(api.get_metadata(NAME)).await?.resource_version();
    let Some(reading) = counters.meter().as_mut().map(|it| it.begin_storing(now())) else { return Ok(()) };
    let patch = json!({"metadata": {"resourceVersion": version}, "data": {KEY: json!(reading).to_string()}});
    let options = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
    let answer = call(api.patch_metadata(NAME, &options, &Patch::Merge(patch))).await;
    match (counters.meter().as_mut(), &answer) {
        (Some(meter), Ok(_)) => meter.note_stored(),
        (Some(meter), Err(CallError::Refused { code: ..500, .. })) => meter.note_refused(),
        _ => {}
    }
    answer.map(drop)
}
