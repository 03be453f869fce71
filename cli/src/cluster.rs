//! Reaching a cluster as kubectl does.

use std::fmt::Debug;
use std::path::PathBuf;

use anyhow::{Context, Result};
use cliquet_service::cluster::{call, client_for};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;

const PAGE: u32 = 500;

#[derive(clap::Args)]
pub struct Target {
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace; for inject, that of the objects that name none
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl Target {
    pub async fn connect(&self) -> Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = async {
            anyhow::Ok(match (&self.kubeconfig, &self.context) {
                (Some(file), _) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
                }
                (None, Some(_)) => Config::from_kubeconfig(&options).await?,
                (None, None) => Config::infer().await?,
            })
        };
        client_for(config.await.context("cannot find a cluster to connect to")?)
    }

    /// The flags that aim a printed kubectl command at the same cluster.
    pub fn flags(&self) -> Vec<String> {
        let file = self.kubeconfig.iter().map(|file| format!("--kubeconfig={}", file.display()));
        file.chain(self.context.iter().map(|context| format!("--context={context}"))).collect()
    }
}

/// Lists one namespace or all, a page at a time, and holds on to only what `keep` takes.
pub async fn list<K>(client: &Client, namespace: Option<&str>, keep: impl Fn(&K) -> bool) -> Result<Vec<K>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    let api =
        namespace.map_or_else(|| Api::<K>::all(client.clone()), |it| Api::namespaced(client.clone(), it));
    let place = namespace.map_or("all namespaces (-n names one)".to_owned(), |it| format!("namespace {it}"));
    let (mut kept, mut page) = (Vec::new(), ListParams::default().limit(PAGE));
    loop {
        let list = call(api.list(&page))
            .await
            .with_context(|| format!("cannot list {} in {place}", K::plural(&())))?;
        kept.extend(list.items.into_iter().filter(&keep));
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(kept);
        }
    }
}
