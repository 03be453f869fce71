//! Calls a real plugin as kubelet does.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cliquet_api::names::DRIVER;
use cliquet_plugin::wire::dra::dra_plugin_client::DraPluginClient;
use cliquet_plugin::wire::dra::{Claim, NodePrepareResourcesRequest, NodeUnprepareResourcesRequest};
use cliquet_plugin::wire::registration::registration_client::RegistrationClient;
use cliquet_plugin::wire::registration::{InfoRequest, RegistrationStatus};
use cliquet_simulation::build::Json;
use serde_json::Value;
use tonic::transport::Channel;

pub struct Plugin {
    node: String,
    client: DraPluginClient<Channel>,
}

impl Plugin {
    pub async fn register(node: &str) -> Result<Self> {
        let socket = format!("unix:{node}/kubelet/plugins_registry/dra@{DRIVER}-reg.sock");
        let mut registration = loop {
            match RegistrationClient::connect(socket.clone()).await {
                Ok(client) => break client,
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        };
        let endpoint = registration.get_info(InfoRequest {}).await?.into_inner().endpoint;
        let client = DraPluginClient::connect(format!("unix:{node}/{endpoint}")).await?;
        registration
            .notify_registration_status(RegistrationStatus { plugin_registered: true, error: String::new() })
            .await?;
        Ok(Self { node: node.to_owned(), client })
    }

    /// Returns the first device file that a container runtime would create.
    pub async fn prepare(&self, claim: &Claim) -> Result<Option<String>> {
        let request = NodePrepareResourcesRequest { claims: vec![claim.clone()] };
        let mut answers = self.client.clone().node_prepare_resources(request).await?.into_inner().claims;
        let answer = answers.remove(&claim.uid).context("no answer for the claim")?;
        ensure!(answer.error.is_empty(), answer.error);
        if answer.devices.iter().all(|device| device.cdi_device_ids.is_empty()) {
            return Ok(None);
        }
        let file = std::fs::read(format!("{}/cdi/k8s.{DRIVER}-claim_{}.json", self.node, claim.uid))?;
        Ok(Some(
            serde_json::from_slice::<Value>(&file)?["devices"][0]["containerEdits"]["deviceNodes"][0]["path"]
                .text()
                .to_owned(),
        ))
    }

    pub async fn unprepare(&self, claim: &Claim) -> Result<()> {
        let request = NodeUnprepareResourcesRequest { claims: vec![claim.clone()] };
        let answers = self.client.clone().node_unprepare_resources(request).await?.into_inner().claims;
        ensure!(answers.get(&claim.uid).is_some_and(|answer| answer.error.is_empty()), "{answers:?}");
        Ok(())
    }
}
