//! The checks before the chart is installed, uninstalled or set to another driver.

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

use super::gated::gated_pods;

const IN_USE: &str = "ComputeDomains in use";
const UNINSTALL: &str = "uninstall again. docs/install.md says how to force it";
const SHOWN: usize = 10;
/// A domain whose last Pod has just ended is gone by then.
const REMOVAL: Duration = Duration::from_secs(30);

pub(super) async fn has_class(client: &Client, name: &str) -> Result<bool> {
    Ok(call(Api::<DeviceClass>::all(client.clone()).get_metadata_opt(name)).await?.is_some())
}

pub(super) async fn check_no_rival(client: Client) -> Result<()> {
    ensure!(
        !has_class(&client, NVIDIA_DAEMON_CLASS).await?,
        "NVIDIA's ComputeDomain driver is on in this cluster, and the two cannot share a node. Set \
        resources.computeDomains.enabled=false in NVIDIA's chart first, or draDriver.computeDomains.enabled=false in the \
        GPU Operator's; running jobs go on. Or set nodes.driver=nvidia to place beside it"
    );
    Ok(())
}

/// Fails, naming them, if any domain holds a node, a Pod waits for one, or one of ours is left for the allocator to remove.
pub(super) async fn check_unused(client: Client) -> Result<()> {
    refuse(IN_USE, served_domains(client.clone()).await?, UNINSTALL)?;
    refuse(
        "Pods that wait for Cliquet",
        gated_pods(&client).await?.iter().map(full_name).collect(),
        UNINSTALL,
    )?;
    let (domains, deadline) = (Api::<ComputeDomain>::all(client), Instant::now() + REMOVAL);
    let ours = ListParams::default().labels(label::GENERATED);
    loop {
        let mut left = call(domains.list_metadata(&ours)).await?.items;
        left.retain(|domain| !domain.annotations().contains_key(annotation::INJECTED_FOR));
        if left.is_empty() || Instant::now() > deadline {
            return refuse(IN_USE, left.iter().map(full_name).collect(), UNINSTALL);
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// NVIDIA's driver can take over no job from ours.
pub(super) async fn check_no_imex(client: Client) -> Result<()> {
    // Argo CD runs this before the first install too, when there is no such kind.
    match call(Api::<FabricNode>::all(client.clone()).list_metadata(&ListParams::default().limit(1))).await {
        Err(error) if error.is_not_found() => return Ok(()),
        answer => drop(answer?),
    }
    refuse("ComputeDomains that Cliquet's own IMEX serves", served_domains(client).await?, "upgrade again")
}

async fn served_domains(client: Client) -> Result<BTreeSet<String>> {
    let all = ListParams::default();
    let ledgers = call(Api::<Clique>::all(client.clone()).list(&all)).await?;
    let nodes = call(Api::<FabricNode>::all(client).list(&all)).await?;
    let listed = ledgers
        .iter()
        .flat_map(|ledger| &ledger.spec.domains)
        .map(|it| format!("{}/{}", it.namespace, it.name));
    let unlisted =
        nodes.iter().filter(|node| node.status.as_ref().is_some_and(|status| !status.unlisted.is_empty()));
    Ok(listed.chain(unlisted.map(|node| format!("one on node {}", node.name_any()))).collect())
}

fn full_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

fn refuse(what: &str, users: BTreeSet<String>, then: &str) -> Result<()> {
    ensure!(
        users.is_empty(),
        "{what} ({}): {}. End their workloads, and {then}",
        users.len(),
        users.iter().take(SHOWN).cloned().collect::<Vec<_>>().join(", ")
    );
    Ok(())
}
