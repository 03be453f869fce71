//! Taking a node over from NVIDIA's plugin, and standing aside while that runs.

pub mod checkpoint;
mod files;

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
use tracing::{info, warn};

pub(crate) use self::files::NvidiaFiles;
use crate::heal::{DOUBT_FOR, SWEEP_EVERY, claims_of_pods};
use crate::node::Node;
use crate::wire::dra::Claim;
use crate::{kubelet, prepare, publish};

const LOOK_FOR_RIVAL_EVERY: Duration = Duration::from_secs(2);

/// Serves kubelet whenever NVIDIA's plugin does not. Both have one driver name, and would undo each other's work.
pub(crate) async fn serve_unless_rival(node: &Arc<Node>) -> Result<()> {
    loop {
        if has_rival(node).await {
            warn!("NVIDIA's ComputeDomain plugin runs on this node; standing aside until it stops");
            node.update(|state| state.stand_aside());
            kubelet::unregister(node)?;
            await_rival(node, false).await;
        }
        let inherited = node.nvidia.load()?;
        if !inherited.is_empty() {
            info!(claims = inherited.len(), "honouring the claims that NVIDIA's driver prepared");
        }
        node.update(|state| state.take_over(inherited));
        tokio::select! {
            result = kubelet::serve(node.clone()) => return result,
            () = await_rival(node, true) => {}
            never = tidy(node) => match never {},
        }
    }
}

/// A socket that a killed plugin has left takes no connection. It is removed, or kubelet would try it for ever.
async fn has_rival(node: &Node) -> bool {
    let entries = node.settings.registry_folder().read_dir().into_iter().flatten().flatten();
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

async fn await_rival(node: &Node, is_there: bool) {
    while has_rival(node).await != is_there {
        sleep(LOOK_FOR_RIVAL_EVERY).await;
    }
}

async fn tidy(node: &Arc<Node>) -> Infallible {
    let mut backoff = Backoff::default();
    while let Err(error) = publish::delete_other_slices(node).await {
        warn!(error = format!("{error:#}"), "cannot remove the slices of NVIDIA's plugin");
        sleep(backoff.delay()).await;
    }
    let mut suspects = BTreeSet::new();
    while node.read(|state| !state.inherited.is_empty()) {
        match forget_leaked_claims(node, &suspects).await {
            Ok(unused) => suspects = unused,
            Err(error) => warn!(error = format!("{error:#}"), "cannot look for claims that have leaked"),
        }
        sleep(if suspects.is_empty() { SWEEP_EVERY } else { DOUBT_FOR }).await;
    }
    std::future::pending().await
}

/// NVIDIA's plugin can finish a Prepare after its Unprepare. Returns the claims that no Pod has, for a second look.
async fn forget_leaked_claims(node: &Arc<Node>, suspects: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let claims: BTreeSet<_> = node.read(|state| state.inherited.keys().cloned().collect());
    let unused = &claims - &claims_of_pods(node).await?;
    for uid in unused.intersection(suspects) {
        prepare::unprepare(node, &Claim { uid: uid.clone(), ..Claim::default() }).await?;
    }
    Ok(&unused - suspects)
}
