//! Reads a Pod's workload, for the few Pods whose domain cannot be told without it.

use std::time::Duration;

use anyhow::{Context, Result};
use cliquet_api::names::is_name;
use cliquet_api::workloads::WorkloadKind;
use cliquet_service::cluster::{self, call};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::timeout;

/// The API server waits 5 s for the whole review.
const DEADLINE: Duration = Duration::from_secs(3);

/// It connects when it is first needed. Nothing is cached, since a controller makes Pods right after a change.
#[derive(Default)]
pub struct Owners(OnceCell<Client>);

impl Owners {
    /// `None` if there is no such object.
    pub(crate) async fn get(
        &self,
        kind: &WorkloadKind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>> {
        // Whoever writes a Pod chooses the name, and it becomes a path.
        if !is_name(name) || !is_name(namespace) {
            return Ok(None);
        }
        let client = self.0.get_or_try_init(cluster::connect).await?.clone();
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(kind.group, kind.version, kind.name),
            kind.plural,
        );
        let api = Api::<DynamicObject>::namespaced_with(client, namespace, &resource);
        match timeout(DEADLINE, call(api.get(name))).await.context("the API server did not answer")? {
            Err(error) if error.is_not_found() => Ok(None),
            found => Ok(Some(json!(found?))),
        }
    }
}
