//! Keeps the Fleet, from which a customer learns whether a job can ever fit.

use std::time::Duration;

use cliquet_api::names::MANAGER;
use cliquet_api::resources::{FLEET, Fleet, FleetSpec, RackShape};
use cliquet_service::cluster::{CallError, call};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};
use tracing::warn;

const WRITE_AT_MOST_EVERY: Duration = Duration::from_secs(5);
/// In case someone has changed or deleted it.
const CHECK_EVERY: Duration = Duration::from_secs(60);

/// Runs until it is dropped, or no more racks can come.
pub(super) async fn keep_fleet(client: Client, flags: &[String], mut racks: Receiver<Vec<RackShape>>) {
    let (api, mut is_open) = (Api::all(client), racks.changed().await.is_ok());
    while is_open {
        let wanted = FleetSpec { flags: flags.to_vec(), racks: racks.borrow_and_update().clone() };
        let outcome =
            publish(&api, wanted).await.inspect_err(|error| warn!(%error, "cannot write the Fleet"));
        sleep(WRITE_AT_MOST_EVERY).await;
        is_open = outcome.is_err() || !matches!(timeout(CHECK_EVERY, racks.changed()).await, Ok(Err(_)));
    }
}

async fn publish(api: &Api<Fleet>, wanted: FleetSpec) -> Result<(), CallError> {
    if call(api.get_opt(FLEET)).await?.is_none_or(|stored| stored.spec != wanted) {
        call(api.patch(
            FLEET,
            &PatchParams::apply(MANAGER).force(),
            &Patch::Apply(Fleet::new(FLEET, wanted)),
        ))
        .await?;
    }
    Ok(())
}
