//! The checks that the chart's hooks run before it is installed or uninstalled.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use cliquet_api::names::{NVIDIA_DAEMON_CLASS, annotation, label};
use cliquet_api::resources::{Clique, ComputeDomain, FabricNode};
use cliquet_service::cluster::call;
use k8s_openapi::api::resource::v1::DeviceClass;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep};

const SHOWN: usize = 10;
/// A domain whose last Pod has just ended is gone by then.
const REMOVAL: Duration = Duration::from_secs(30);

/// Fails if NVIDIA's driver serves ComputeDomains.
pub async fn check_no_rival(client: Client) -> Result<()> {
    ensure!(
        call(Api::<DeviceClass>::all(client).get_metadata_opt(NVIDIA_DAEMON_CLASS)).await?.is_none(),
        "NVIDIA's ComputeDomain driver is on in this cluster, and the two cannot share a node. Set \
        resources.computeDomains.enabled=false in NVIDIA's chart first, or draDriver.computeDomains.enabled=false in the \
        GPU Operator's; running jobs go on"
    );
    Ok(())
}

/// Fails, naming them, if any domain holds a node, or one of ours is left for the allocator to remove.
pub async fn check_unused(client: Client) -> Result<()> {
    check_no_node_is_held(client.clone()).await?;
    let (domains, deadline) = (Api::<ComputeDomain>::all(client), Instant::now() + REMOVAL);
    let ours = ListParams::default().labels(label::GENERATED);
    loop {
        let mut left = call(domains.list_metadata(&ours)).await?.items;
        left.retain(|domain| !domain.annotations().contains_key(annotation::INJECTED_FOR));
        if left.is_empty() || Instant::now() > deadline {
            return refuse(
                left.iter()
                    .map(|it| format!("{}/{}", it.namespace().unwrap_or_default(), it.name_any()))
                    .collect(),
            );
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn check_no_node_is_held(client: Client) -> Result<()> {
    let all = ListParams::default();
    let ledgers = call(Api::<Clique>::all(client.clone()).list(&all)).await?;
    let nodes = call(Api::<FabricNode>::all(client).list(&all)).await?;
    let listed = ledgers
        .iter()
        .flat_map(|ledger| &ledger.spec.domains)
        .map(|it| format!("{}/{}", it.namespace, it.name));
    let unlisted =
        nodes.iter().filter(|node| node.status.as_ref().is_some_and(|status| !status.unlisted.is_empty()));
    refuse(listed.chain(unlisted.map(|node| format!("one on node {}", node.name_any()))).collect())
}

fn refuse(users: BTreeSet<String>) -> Result<()> {
    ensure!(
        users.is_empty(),
        "ComputeDomains in use ({}): {}. End their Pods first, or force it with: helm uninstall --no-hooks",
        users.len(),
        users.iter().take(SHOWN).cloned().collect::<Vec<_>>().join(", ")
    );
    Ok(())
}
