//! Keeps certificates in a Secret, and their CA in the webhook's configuration.
//!
//! Every replica does the same. All writes are compare-and-swap, so one wins and the rest follow it.

use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::{call, named, watch};
use futures::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Map, json};
use time::OffsetDateTime;
use tracing::{info, warn};

use crate::ServingCertificate;
use crate::rotation::Bundle;

const CHECK_EVERY: Duration = Duration::from_secs(60);

/// One name stands for the Secret, the Service and the MutatingWebhookConfiguration.
pub struct CertificateManager {
    name: String,
    dns_name: String,
    secrets: Api<Secret>,
    configurations: Api<MutatingWebhookConfiguration>,
    serving: Arc<ServingCertificate>,
}

impl CertificateManager {
    /// For the objects of this name, in the client's namespace.
    pub fn new(client: Client, name: &str, serving: Arc<ServingCertificate>) -> Self {
        Self {
            name: name.to_owned(),
            dns_name: format!("{name}.{}.svc", client.default_namespace()),
            secrets: Api::default_namespaced(client.clone()),
            configurations: Api::all(client),
            serving,
        }
    }

    /// Runs for ever.
    pub async fn run(self) {
        let mut secrets = watch(self.secrets.clone(), named(&self.name), identity);
        let mut configurations = watch(self.configurations.clone(), named(&self.name), identity);
        let (mut secret, mut configuration) = (None, None);
        let (mut backoff, mut pause) = (Backoff::default(), Duration::from_secs(2));
        loop {
            tokio::select! {
                Some(change) = secrets.next() => secret = change.into_single(),
                Some(change) = configurations.next() => configuration = change.into_single(),
                () = tokio::time::sleep(pause) => {}
            }
            pause = match self.step(secret.as_ref(), configuration.as_ref()).await {
                Ok(()) => {
                    backoff.reset();
                    CHECK_EVERY
                }
                Err(error) => {
                    warn!(name = self.name, error = format!("{error:#}"), "the certificates are not settled");
                    backoff.delay()
                }
            };
        }
    }

    /// Makes at most one write. The watch then brings it back as the next state.
    async fn step(
        &self,
        secret: Option<&Secret>,
        config: Option<&MutatingWebhookConfiguration>,
    ) -> Result<()> {
        let secret = secret.context("waiting for the Secret")?;
        let config = config.context("waiting for the MutatingWebhookConfiguration")?;
        let text = |bytes: &ByteString| String::from_utf8_lossy(&bytes.0).into_owned();
        let bundle =
            Bundle(secret.data.iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect());
        let webhooks = config.webhooks.as_deref().unwrap_or_default();
        let published: Vec<_> = webhooks
            .iter()
            .map(|hook| hook.client_config.ca_bundle.as_ref().map(text).unwrap_or_default())
            .collect();

        let first = published.first().map_or("", String::as_str);
        let next = bundle.rotated(&self.dns_name, first, OffsetDateTime::now_utc())?;
        if next != bundle {
            return self.save(secret, &bundle, &next).await;
        }
        let wanted = bundle.ca_bundle();
        if published.iter().any(|trusted| *trusted != wanted) {
            let trust = json!({"caBundle": ByteString(wanted.into_bytes())});
            let hooks: Vec<_> =
                webhooks.iter().map(|hook| json!({"name": hook.name, "clientConfig": trust})).collect();
            let patch =
                json!({"metadata": {"resourceVersion": config.metadata.resource_version}, "webhooks": hooks});
            let result =
                call(self.configurations.patch(&self.name, &parameters(), &Patch::Strategic(patch))).await;
            return report("published the CA", result.map(drop));
        }
        let [certificate, key] = bundle.leaf();
        if self.serving.load(certificate.as_bytes(), key.as_bytes())? {
            info!("serving a new certificate");
        }
        Ok(())
    }

    async fn save(&self, secret: &Secret, old: &Bundle, new: &Bundle) -> Result<()> {
        let encoded = |key: &String| json!(new.0.get(key).map(|pem| ByteString(pem.clone().into_bytes())));
        let changed = old.0.keys().chain(new.0.keys()).filter(|key| old.0.get(*key) != new.0.get(*key));
        let data: Map<_, _> = changed.map(|key| (key.clone(), encoded(key))).collect();
        let patch = json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data});
        let result = call(self.secrets.patch(&self.name, &parameters(), &Patch::Merge(patch))).await;
        report("rotated the certificates", result.map(drop))
    }
}

fn parameters() -> PatchParams {
    PatchParams { field_manager: Some("cliquet".to_owned()), ..PatchParams::default() }
}

fn report(what: &str, result: Result<(), cliquet_service::cluster::CallError>) -> Result<()> {
    match result {
        Ok(()) => info!("{what}"),
        Err(error) if error.is_conflict() => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
