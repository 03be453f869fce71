//! The check that `helm uninstall` runs first.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cliquet_api::resources::{Clique, FabricNode};
use cliquet_service::cluster::call;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

const SHOWN: usize = 10;

/// Fails, naming them, if any domain holds a node.
pub async fn check_unused(client: Client) -> Result<()> {
    let all = ListParams::default();
    let ledgers = call(Api::<Clique>::all(client.clone()).list(&all)).await?;
    let nodes = call(Api::<FabricNode>::all(client).list(&all)).await?;
    let listed = ledgers
        .iter()
        .flat_map(|ledger| &ledger.spec.domains)
        .map(|it| format!("{}/{}", it.namespace, it.name));
    let unlisted =
        nodes.iter().filter(|node| node.status.as_ref().is_some_and(|status| !status.unlisted.is_empty()));
    let users: BTreeSet<_> =
        listed.chain(unlisted.map(|node| format!("one on node {}", node.name_any()))).collect();
    ensure!(
        users.is_empty(),
        "ComputeDomains in use ({}): {}. End their Pods first, or force it with: helm uninstall --no-hooks",
        users.len(),
        users.iter().take(SHOWN).cloned().collect::<Vec<_>>().join(", ")
    );
    Ok(())
}
