//! Nodes with a model in place of the plugin and the daemon. They serve direct claims only.

use std::collections::{BTreeMap, HashMap};
use std::convert::identity;
use std::sync::Arc;

use anyhow::Result;
use cliquet_api::resources::{Clique, CliqueSpec, FabricNode, FabricNodeSpec, FabricNodeStatus};
use cliquet_service::cluster::{Change, watch};
use cliquet_service::process::lock;
use cliquet_simulation::build::{clique_id, rack_of};
use cliquet_simulation::light_node::LightNode;
use futures::StreamExt;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch::Sender;

type Shared = Arc<Sender<LightNode>>;

pub struct Nodes {
    client: Client,
    cliques: std::sync::Mutex<HashMap<String, BTreeMap<String, Shared>>>,
}

impl Nodes {
    pub fn new(client: Client) -> Self {
        Self { client, cliques: Default::default() }
    }

    pub async fn add(&self, name: &str) -> Result<()> {
        let (clique, api) = (clique_id(rack_of(name)), Api::<FabricNode>::all(self.client.clone()));
        let mut node = LightNode::new(&clique, "192.0.2.1");
        let mut published = node.status().clone();
        api.create(
            &PostParams::default(),
            &FabricNode { status: Some(published.clone()), ..FabricNode::new(name, FabricNodeSpec {}) },
        )
        .await?;
        let (shared, name) = (Arc::new(Sender::new(node)), name.to_owned());
        let mut changes = shared.subscribe();
        lock(&self.cliques).entry(clique).or_default().insert(name.clone(), shared);
        tokio::spawn(async move {
            while changes.changed().await.is_ok() {
                let status = changes.borrow_and_update().clone().status().clone();
                while status != published {
                    match api
                        .patch(&name, &PatchParams::default(), &Patch::<()>::Json(replacing(&status)))
                        .await
                    {
                        Ok(_) => published = status.clone(),
                        Err(error) => crate::retry::pause_after(&name, &error.into()).await,
                    }
                }
            }
        });
        Ok(())
    }

    fn node(&self, name: &str) -> Shared {
        lock(&self.cliques)[&clique_id(rack_of(name))][name].clone()
    }

    pub async fn follow_ledgers(&self) {
        let mut changes = watch(Api::<Clique>::all(self.client.clone()), Default::default(), identity);
        while let Some(change) = changes.next().await {
            let ledgers = match change {
                Change::Reset(all) => all,
                Change::Apply(ledger) => vec![ledger],
                Change::Delete(ledger) => vec![Clique { spec: CliqueSpec::default(), ..ledger }],
            };
            for ledger in ledgers {
                for (name, node) in lock(&self.cliques).get(&ledger.name_any()).into_iter().flatten() {
                    node.send_modify(|node| {
                        node.read(name, &ledger.spec);
                        node.status();
                    });
                }
            }
        }
    }

    pub async fn prepare(&self, name: &str, claim: &str, domain: &str) {
        let node = self.node(name);
        let admit = |node: &mut LightNode| {
            node.admits(domain) && (node.prepared.insert(claim.into(), domain.into()), true).1
        };
        while !node.send_if_modified(admit) {
            let _ = node.subscribe().wait_for(|node| node.admits(domain)).await;
        }
    }

    pub fn unprepare(&self, name: &str, claim: &str) {
        self.node(name).send_modify(|node| {
            node.prepared.remove(claim);
            node.status();
        });
    }
}

/// A merge would keep the channels that have gone.
fn replacing(status: &FabricNodeStatus) -> json_patch::Patch {
    serde_json::from_value(json!([{"op": "add", "path": "/status", "value": status}])).expect("it is a patch")
}
