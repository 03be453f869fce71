//! `audit`: reads the cluster for [`findings`], and prints them.

mod findings;
mod report;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, Result};
use cliquet_allocator::run::watches::{Scope, snapshot};
use cliquet_api::claims::{asks_for_channel, configured_domain};
use cliquet_api::names::annotation::INDEX;
use cliquet_api::names::is_name;
use cliquet_api::workloads::Registry;
use cliquet_api::workloads::templates::{controller, describe};
use cliquet_planner::report::ailments::{AilingGroup, ailing_groups};
use cliquet_service::cluster::call;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimSpec, ResourceClaimTemplate};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::GroupVersion;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use self::findings::{Channels, Snapshot, findings};
use crate::cluster::{has_ended, installed_policy, kinds_of_groups, list, own, settings};
use crate::output::{Format, print};
use crate::target::Target;

/// Longer than any chain of owners that does not loop.
const MAX_OWNERS: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// Print the findings for a program to read
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let (client, namespace) = (target.connect().await?, target.only_namespace());
    let policy = installed_policy(&client).await;
    let snapshot = read(&client, namespace, policy.workloads).await?;
    let mut found = findings(&snapshot);
    (found.affected, found.unread) = upgrade::read(&client, namespace, &snapshot.pods, &policy).await?;
    found.ailing = read_ailing(&client).await.ok();
    found
        .ailing
        .iter_mut()
        .for_each(|all| all.retain(|it| namespace.is_none_or(|only| it.namespace == only)));
    print(
        &options
            .output
            .map_or_else(|| report::text(&found, &target.flags()), |format| format.render(json!(found))),
    )?;
    Ok(ExitCode::from(u8::from(!found.is_clean())))
}

async fn read_ailing(client: &Client) -> Result<Vec<AilingGroup>> {
    let settings = settings(client, &own(client).await.unwrap_or_default()).await?;
    Ok(ailing_groups(
        &snapshot(client, Scope::Cluster, kinds_of_groups(&settings), &settings).await?,
        &settings,
    ))
}

async fn read(client: &Client, namespace: Option<&str>, kinds: Registry) -> Result<Snapshot> {
    let pods = list(client, namespace, |pod: &Pod| {
        !has_ended(pod)
            && (pod.annotations().contains_key(INDEX)
                || pod.spec.iter().any(|it| it.resource_claims.is_some()))
    });
    let claims = list(client, namespace, |claim: &ResourceClaim| asks_for_channel(&claim.spec));
    let templates = list(client, namespace, |it: &ResourceClaimTemplate| asks_for_channel(&it.spec.spec));
    let (pods, claims, templates) = (pods.await?, claims.await?, templates.await?);
    let mut snapshot = Snapshot {
        claims: channels(&claims, |it| &it.spec),
        templates: channels(&templates, |it| &it.spec.spec),
        pods,
        kinds,
        ..Snapshot::default()
    };

    let mut owners = Owners { client, kinds, objects: BTreeMap::new(), resources: BTreeMap::new() };
    let unannotated: Vec<_> =
        snapshot.pods.iter().filter(|pod| snapshot.lacks_index(pod)).map(|pod| json!(pod)).collect();
    for pod in unannotated {
        let uid = pod["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        snapshot.workloads.insert(uid, owners.workload(pod).await?);
    }
    Ok(snapshot)
}

fn channels<K: ResourceExt>(all: &[K], spec: impl Fn(&K) -> &ResourceClaimSpec) -> Channels {
    let entry = |it: &K| {
        ((it.namespace().unwrap_or_default(), it.name_any()), configured_domain(spec(it)).unwrap_or_default())
    };
    all.iter().map(entry).collect()
}

struct Owners<'a> {
    client: &'a Client,
    kinds: Registry,
    /// By uid. `None` is one that is gone.
    objects: BTreeMap<String, Option<Value>>,
    /// By `apiVersion` and kind. `None` is one that the cluster does not serve.
    resources: BTreeMap<(String, String), Option<ApiResource>>,
}

impl Owners<'_> {
    /// The highest owner whose templates Cliquet knows, or else the Pod itself.
    async fn workload(&mut self, pod: Value) -> Result<Value> {
        let (mut highest, mut current, mut seen) = (pod.clone(), pod, BTreeSet::new());
        while let Some(reference) = controller(&current).cloned()
            && seen.len() < MAX_OWNERS
            && seen.insert(reference.to_string())
        {
            let owner = self.get(&current["metadata"]["namespace"], &reference).await;
            current = match owner {
                Ok(Some(owner)) => owner,
                Err(error) if self.kinds.kind_of(&reference).is_some() => {
                    return Err(error.context(format!("cannot read the owner of {}", describe(&current))));
                }
                _ => break,
            };
            if self.kinds.kind_of(&current).is_some_and(|kind| !kind.is_assembled()) {
                highest = current.clone();
            }
        }
        Ok(highest)
    }

    async fn get(&mut self, namespace: &Value, reference: &Value) -> Result<Option<Value>> {
        let [version, kind, name, uid] =
            ["apiVersion", "kind", "name", "uid"].map(|it| reference[it].as_str().unwrap_or_default());
        // Anyone who writes a Pod chooses these, and they become a path.
        if !self.objects.contains_key(uid) && version.splitn(2, '/').chain([name]).all(is_name) {
            let mut owner = None;
            if let Some(resource) = self.resource(version, kind).await? {
                let api = Api::<DynamicObject>::namespaced_with(
                    self.client.clone(),
                    namespace.as_str().unwrap_or_default(),
                    &resource,
                );
                owner = call(api.get_opt(name))
                    .await?
                    .filter(|it| it.uid().as_deref() == Some(uid))
                    .map(|it| json!(it));
            }
            self.objects.insert(uid.to_owned(), owner);
        }
        Ok(self.objects.get(uid).cloned().flatten())
    }

    async fn resource(&mut self, version: &str, kind: &str) -> Result<Option<ApiResource>> {
        let key = (version.to_owned(), kind.to_owned());
        if !self.resources.contains_key(&key) {
            let group: GroupVersion = version.parse().context("its apiVersion is malformed")?;
            let wanted = GroupVersionKind::gvk(&group.group, &group.version, kind);
            let found = match call(kube::discovery::pinned_kind(self.client, &wanted)).await {
                Err(error) if error.is_not_found() => None,
                result => Some(result?.0),
            };
            self.resources.insert(key.clone(), found);
        }
        Ok(self.resources[&key].clone())
    }
}
