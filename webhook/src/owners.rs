//! The little that the webhook reads: a few Pods' workloads, and the ComputeDomains beside a few workloads.

use std::time::Duration;

use anyhow::{Context, Result};
use cliquet_api::names::is_name;
use cliquet_api::resources::ComputeDomain;
use cliquet_api::workloads::WorkloadKind;
use cliquet_service::cluster::{self, call};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::timeout;

/// The API server waits 5 s for the whole review.
const DEADLINE: Duration = Duration::from_secs(3);
/// And 2 s for a check.
const DEADLINE_OF_CHECK: Duration = Duration::from_secs(1);

/// It connects when it is first needed. Nothing is cached, since a controller makes Pods right after a change.
#[derive(Default)]
pub struct Owners(OnceCell<Client>);

impl Owners {
    /// Those of a namespace's ComputeDomains, as far as they can be read in time.
    pub(crate) async fn channel_templates(&self, namespace: &str) -> Vec<String> {
        let read = async {
            let client =
                self.0.get_or_try_init(cluster::connect).await.ok().filter(|_| is_name(namespace))?.clone();
            let template = |domain: ComputeDomain| Some(domain.spec.channel.resource_claim_template.name);
            cluster::list(&Api::namespaced(client, namespace), Default::default(), template).await.ok()
        };
        timeout(DEADLINE_OF_CHECK, read).await.ok().flatten().unwrap_or_default()
    }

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
