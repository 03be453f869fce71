//! Watching for NVIDIA's plugin, and clearing away what it has left.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cliquet_api::names::DRIVER;
use cliquet_service::backoff::Backoff;
use tokio::net::UnixStream;
use tokio::time::sleep;
use tracing::warn;

use super::heal::{DOUBT_FOR, SWEEP_EVERY, claims_of_pods};
use super::publish;
use crate::context::Context;
use crate::context::claims::unprepare;
use crate::wire::dra::Claim;

const LOOK_FOR_RIVAL_EVERY: Duration = Duration::from_secs(2);

/// A socket that a killed plugin has left takes no connection. It is removed, or kubelet would try it for ever.
pub async fn has_rival(context: &Context) -> bool {
    let entries = context.settings.registry_folder().read_dir().into_iter().flatten().flatten();
    for entry in entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(DRIVER.as_bytes())) {
        match UnixStream::connect(entry.path()).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                drop(std::fs::remove_file(entry.path()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            _ => return true,
        }
    }
    false
}

pub async fn await_rival(context: &Context, is_there: bool) {
    while has_rival(context).await != is_there {
        sleep(LOOK_FOR_RIVAL_EVERY).await;
    }
}

pub async fn clear_away(context: &Arc<Context>) -> Infallible {
    let mut backoff = Backoff::default();
    while let Err(error) = publish::delete_other_slices(context).await {
        warn!(error = format!("{error:#}"), "cannot remove the slices of NVIDIA's plugin");
        sleep(backoff.delay()).await;
    }
    let mut suspects = BTreeSet::new();
    while context.read(|state| !state.inherited.is_empty()) {
        match forget_leaked_claims(context, &suspects).await {
            Ok(unused) => suspects = unused,
            Err(error) => warn!(error = format!("{error:#}"), "cannot look for claims that have leaked"),
        }
        sleep(if suspects.is_empty() { SWEEP_EVERY } else { DOUBT_FOR }).await;
    }
    std::future::pending().await
}

/// NVIDIA's plugin can finish a Prepare after its Unprepare. Returns the claims that no Pod has, for a second look.
async fn forget_leaked_claims(
    context: &Arc<Context>,
    suspects: &BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let claims: BTreeSet<_> = context.read(|state| state.inherited.keys().cloned().collect());
    let unused = &claims - &claims_of_pods(context).await?;
    for uid in unused.intersection(suspects) {
        unprepare(context, &Claim { uid: uid.clone(), ..Claim::default() }).await?;
    }
    Ok(&unused - suspects)
}
