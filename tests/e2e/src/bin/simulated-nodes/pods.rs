//! A Pod's life on a simulated node. Annotations stand in for what its containers would do.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use cliquet_api::claims::allocated_channel;
use cliquet_e2e::EXIT;
use cliquet_plugin::wire::dra::Claim;
use cliquet_service::cluster::{Change, watch};
use cliquet_simulation::build::{Json, running_since};
use cliquet_simulation::world::LINGER;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use k8s_openapi::api::resource::v1::ResourceClaim;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch::{Receiver, Sender};

use crate::retry::pause_after;
use crate::{light, real};

/// What prepares a node's claims.
pub enum Plugin {
    Real(real::Plugin),
    Light(Arc<light::Nodes>),
}

pub async fn run(client: Client, plugins: HashMap<String, Arc<Plugin>>) {
    let mut changes =
        watch(Api::<Pod>::all(client.clone()), Config::default().fields("spec.nodeName!="), essentials);
    let mut running = HashMap::<_, Sender<Pod>>::new();
    while let Some(change) = changes.next().await {
        let pods = match change {
            Change::Reset(all) => {
                running.retain(|uid, _| all.iter().any(|pod| pod.uid() == *uid));
                all
            }
            Change::Apply(pod) => vec![pod],
            Change::Delete(pod) => running.remove(&pod.uid()).map(|_| Vec::new()).unwrap_or_default(),
        };
        for pod in pods {
            let Some((node, plugin)) =
                pod.spec.as_ref().and_then(|spec| plugins.get_key_value(spec.node_name.as_ref()?))
            else {
                continue;
            };
            let sender = running.entry(pod.uid()).or_insert_with(|| {
                let sender = Sender::new(pod.clone());
                let life = Life {
                    client: client.clone(),
                    node: node.clone(),
                    plugin: plugin.clone(),
                    pod: pod.clone(),
                    claims: Vec::new(),
                };
                tokio::task::spawn_local(life.live(sender.subscribe()));
                sender
            });
            sender.send_replace(pod);
        }
    }
}

/// Whole, 50,000 Pods would take 12 GB.
fn essentials(mut pod: Pod) -> Pod {
    let PodSpec { node_name, resource_claims, .. } = pod.spec.unwrap_or_default();
    let PodStatus { resource_claim_statuses, .. } = pod.status.unwrap_or_default();
    pod.metadata.managed_fields = None;
    pod.spec = Some(PodSpec { node_name, resource_claims, ..PodSpec::default() });
    pod.status = Some(PodStatus { resource_claim_statuses, ..PodStatus::default() });
    pod
}

struct Life {
    client: Client,
    node: String,
    plugin: Arc<Plugin>,
    pod: Pod,
    claims: Vec<Claim>,
}

impl Life {
    async fn live(mut self, mut changes: Receiver<Pod>) {
        let is_deleted =
            |pod: &Pod| pod.metadata.deletion_timestamp.is_some() && !pod.annotations().contains_key(LINGER);
        let started = tokio::select! {
            device = self.start(changes.clone()) => Some(device),
            () = async { drop(changes.wait_for(is_deleted).await) } => None,
        };
        if let Some(device) = started {
            self.report(running_since(Timestamp::now()).with(json!({"message": device}))).await;
            drop(changes.wait_for(|pod| is_deleted(pod) || pod.annotations().contains_key(EXIT)).await);
        }
        for claim in &self.claims {
            match &*self.plugin {
                Plugin::Real(plugin) => {
                    while let Err(error) = plugin.unprepare(claim).await {
                        pause_after(&claim.name, &error).await;
                    }
                }
                Plugin::Light(nodes) => nodes.unprepare(&self.node, &claim.uid),
            }
        }
        let has_succeeded = changes.borrow().annotations().get(EXIT).is_some_and(|code| code == "0");
        let phase = if has_succeeded { "Succeeded" } else { "Failed" };
        self.report(json!({"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]})).await;
        if changes.wait_for(is_deleted).await.is_ok() {
            let only = Preconditions { uid: self.pod.uid(), resource_version: None };
            let now = DeleteParams::default().grace_period(0).preconditions(only);
            self.insist(async |pods| pods.delete(&self.pod.name_any(), &now).await.map(drop)).await;
        }
    }

    async fn start(&mut self, changes: Receiver<Pod>) -> Option<String> {
        loop {
            self.pod = changes.borrow().clone();
            match self.prepare().await {
                Ok(device) => return device,
                Err(error) => pause_after(&self.pod.name_any(), &error).await,
            }
        }
    }

    async fn prepare(&mut self) -> Result<Option<String>> {
        let (namespace, mut device) = (self.pod.namespace().unwrap_or_default(), None);
        for entry in self.pod.spec.iter().flat_map(|spec| &spec.resource_claims).flatten() {
            let mut statuses =
                self.pod.status.iter().flat_map(|status| &status.resource_claim_statuses).flatten();
            let made = statuses
                .find(|status| status.name == entry.name)
                .and_then(|it| it.resource_claim_name.clone());
            let name = entry.resource_claim_name.clone().or(made).context("its claim has not been made")?;
            let found = Api::<ResourceClaim>::namespaced(self.client.clone(), &namespace).get(&name).await?;
            let allocation = found.status.as_ref().and_then(|status| status.allocation.as_ref());
            let Ok(channel) = allocated_channel(allocation.context("its claim is not allocated")?) else {
                continue;
            };
            let claim = Claim { namespace: namespace.clone(), uid: found.uid().unwrap_or_default(), name };
            self.claims.push(claim.clone());
            match &*self.plugin {
                Plugin::Real(plugin) => device = plugin.prepare(&claim).await?,
                Plugin::Light(nodes) => nodes.prepare(&self.node, &claim.uid, &channel.domain_uid).await,
            }
        }
        Ok(device)
    }

    async fn report(&self, status: Value) {
        let patch = Patch::Strategic(json!({"metadata": {"uid": self.pod.uid()}, "status": status}));
        self.insist(async |pods| {
            pods.patch_status(&self.pod.name_any(), &PatchParams::default(), &patch).await.map(drop)
        })
        .await;
    }

    /// Repeats a call until it succeeds, or the Pod has gone or been replaced.
    async fn insist<F: Future<Output = kube::Result<()>>>(&self, call: impl Fn(Api<Pod>) -> F) {
        loop {
            match call(Api::namespaced(self.client.clone(), &self.pod.namespace().unwrap_or_default())).await
            {
                Err(kube::Error::Api(status)) if [404, 409, 422].contains(&status.code) => return,
                Err(error) => pause_after(&self.pod.name_any(), &error.into()).await,
                Ok(()) => return,
            }
        }
    }
}
