//! Reading a cluster, and how Cliquet is set up in it.

use std::fmt::Debug;
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use cliquet_admission::Policy;
use cliquet_api::driver::Driver;
use cliquet_api::names::{DEFAULT_SCHEDULER, DIRECT_CLASS, TEMPLATE_CLASS};
use cliquet_api::resources::{FLEET, Fleet, FleetSpec};
use cliquet_planner::Settings;
use cliquet_planner::model::Kind;
use cliquet_service::cluster::{CallError, call};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::api::resource::v1::DeviceClass;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

/// Lists one namespace or all, a page at a time, and holds on to only what `keep` takes.
pub async fn list<K>(client: &Client, namespace: Option<&str>, keep: impl Fn(&K) -> bool) -> Result<Vec<K>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    let api =
        namespace.map_or_else(|| Api::<K>::all(client.clone()), |it| Api::namespaced(client.clone(), it));
    let place = namespace.map_or("all namespaces (-n names one)".to_owned(), |it| format!("namespace {it}"));
    let all = list_some(&api, ListParams::default(), keep).await;
    all.with_context(|| format!("cannot list {} in {place}", K::plural(&())))
}

/// The same for any API and selectors.
pub async fn list_some<K>(
    api: &Api<K>,
    selectors: ListParams,
    keep: impl Fn(&K) -> bool,
) -> Result<Vec<K>, CallError>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    cliquet_service::cluster::list(api, selectors, |object| keep(&object).then_some(object)).await
}

/// Cliquet's own objects of one kind. Anyone may use its labels, so its webhook says which namespace counts.
pub async fn own<K>(client: &Client) -> Result<Vec<K>, CallError>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    let configuration =
        call(Api::<MutatingWebhookConfiguration>::all(client.clone()).get_opt("cliquet-webhook")).await?;
    let service = configuration.and_then(|it| it.webhooks?.pop()?.client_config.service);
    let api =
        service.map_or_else(|| Api::all(client.clone()), |it| Api::namespaced(client.clone(), &it.namespace));
    list_some(&api, ListParams::default().labels("app.kubernetes.io/name=cliquet"), |_| true).await
}

/// The flags of one of Cliquet's Deployments.
pub fn flags_of(deployments: &[Deployment], name: &str) -> Vec<String> {
    let pods = deployments.iter().filter(|it| component(*it) == name).flat_map(|it| &it.spec);
    pods.flat_map(|it| &it.template.spec).flat_map(flags_in).cloned().collect()
}

pub fn flags_in(pod: &PodSpec) -> impl Iterator<Item = &String> {
    pod.containers.iter().flat_map(|it| &it.args).flatten()
}

/// The value of `--name=`, which is how the chart writes every flag.
pub fn flag<'a, T: FromStr>(flags: impl IntoIterator<Item = &'a String>, name: &str) -> Option<T> {
    let prefix = format!("--{name}=");
    flags.into_iter().find_map(|it| it.strip_prefix(&prefix)?.parse().ok())
}

/// What every user may know, if the cluster has the allocator. Without its chart, a customer is forbidden to ask.
pub async fn fleet(client: &Client) -> Result<Option<FleetSpec>> {
    match call(Api::<Fleet>::all(client.clone()).get(FLEET)).await {
        Err(error) if error.is_not_found() || error.is_forbidden() => Ok(None),
        found => Ok(Some(found.context("cannot read the Fleet")?.spec)),
    }
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(CallError::is_forbidden)
}

/// What a webhook with these flags goes by.
pub fn policy(flags: &[String]) -> Policy {
    let schedulers = flag(flags, "schedulers").unwrap_or(DEFAULT_SCHEDULER.to_owned());
    Policy {
        schedulers: schedulers.split(',').map(str::to_owned).collect(),
        workloads: flag(flags, "workload-kinds").unwrap_or_default(),
        gang: flag(flags, "gang"),
        driver: flag(flags, "driver").unwrap_or_default(),
    }
}

/// The same from the cluster, as far as this user may read it.
pub async fn installed_policy(client: &Client) -> Policy {
    policy(&match own(client).await {
        Ok(deployments) => flags_of(&deployments, "webhook"),
        Err(_) => fleet(client).await.ok().flatten().unwrap_or_default().flags,
    })
}

/// Those of the installed allocator. A cluster with only NVIDIA's driver is seen as Cliquet would see it beside that.
pub async fn settings(client: &Client, deployments: &[Deployment]) -> Result<Settings> {
    let flags = flags_of(deployments, "allocator");
    if !flags.is_empty() {
        return settings_in(flags);
    }
    let classes = Api::<DeviceClass>::all(client.clone());
    let has = async |name| call(classes.get_metadata_opt(name)).await.is_ok_and(|it| it.is_some());
    let is_nvidias = has(TEMPLATE_CLASS).await && !has(DIRECT_CLASS).await;
    Ok(Settings { driver: if is_nvidias { Driver::Nvidia } else { Driver::Cliquet }, ..Settings::default() })
}

pub fn settings_in(mut flags: Vec<String>) -> Result<Settings> {
    let command = Settings::command();
    let known: Vec<_> = command.get_arguments().filter_map(|argument| argument.get_long()).collect();
    flags.retain(|flag| {
        flag.split_once('=').is_some_and(|(name, _)| known.contains(&name.trim_start_matches('-')))
    });
    Settings::try_parse_from([String::new()].into_iter().chain(flags))
        .context("cannot read the flags of cliquet-allocator")
}

/// Those that the planner's decisions rest on.
pub fn kinds_to_forecast(settings: &Settings) -> impl Iterator<Item = Kind> + use<> {
    let unused = [Kind::ControllerRevision, Kind::DaemonSet, Kind::ComputeDomainClique];
    settings.kinds().filter(move |kind| !unused.contains(kind) && !Kind::FOR_PROVISIONING.contains(kind))
}

/// Those that the state of each node rests on. The chart's test may read no others.
pub fn kinds_of_racks(settings: &Settings) -> impl Iterator<Item = Kind> + use<> {
    use Kind::*;
    let read = [Node, FabricNode, Clique, ComputeDomain, Pod, ResourceClaim, ResourceSlice, ChannelSlice];
    settings.kinds().filter(move |kind| read.contains(kind))
}

/// Those that the state of each group rests on.
pub fn kinds_of_groups(settings: &Settings) -> impl Iterator<Item = Kind> + use<> {
    kinds_of_racks(settings).chain([Kind::ResourceClaimTemplate])
}

/// Those of its own namespace that a customer may read.
pub const KINDS_OF_CUSTOMER: [Kind; 5] =
    [Kind::ComputeDomain, Kind::ResourceClaimTemplate, Kind::ResourceQuota, Kind::ResourceClaim, Kind::Pod];

/// Which part of Cliquet one of its own objects belongs to.
pub fn component(object: &impl ResourceExt) -> &str {
    object.labels().get("app.kubernetes.io/component").map_or("", String::as_str)
}

pub fn has_ended(pod: &Pod) -> bool {
    pod.status.iter().any(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")))
}

pub fn is_ready(pod: &Pod) -> bool {
    pod.status
        .iter()
        .flat_map(|it| &it.conditions)
        .flatten()
        .any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Why a Pod is not ready, as far as its status says.
pub fn trouble(pod: &Pod) -> String {
    let containers = pod
        .status
        .iter()
        .flat_map(|it| [&it.init_container_statuses, &it.container_statuses])
        .flatten()
        .flatten();
    let mut waiting = containers.filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.clone());
    let phase = pod.status.as_ref().and_then(|it| it.phase.clone()).filter(|phase| phase != "Running");
    waiting.next().or(phase).unwrap_or_else(|| "not ready".to_owned())
}
