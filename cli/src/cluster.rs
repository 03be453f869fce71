//! Reaching a cluster as kubectl does.

use std::fmt::Debug;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};
use cliquet_admission::Policy;
use cliquet_api::driver::Driver;
use cliquet_api::intent::excerpt;
use cliquet_api::names::{DEFAULT_SCHEDULER, DIRECT_CLASS, TEMPLATE_CLASS, is_name};
use cliquet_planner::Settings;
use cliquet_planner::model::Kind;
use cliquet_service::cluster::{CallError, call, client_for};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::api::resource::v1::DeviceClass;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;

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
    /// Look at every namespace, even if one is named
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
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
        let mut config = config.await.context("cannot find a cluster to connect to")?;
        if let Some(namespace) = &self.namespace {
            ensure!(is_name(namespace), "{} is not the name of a namespace", excerpt(namespace));
            config.default_namespace.clone_from(namespace);
        }
        client_for(config)
    }

    /// For the commands that look at every namespace unless one is named.
    pub fn only_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }

    /// For the commands that are given an object's name.
    pub fn require_one_namespace(&self) -> Result<()> {
        ensure!(
            !self.all_namespaces,
            "an object cannot be found by name in all namespaces; name one with -n"
        );
        Ok(())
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
    let containers = pods.flat_map(|it| &it.template.spec).flat_map(|spec| &spec.containers);
    containers.flat_map(|it| it.args.clone()).flatten().collect()
}

/// What the installed webhook goes by.
pub fn policy(deployments: &[Deployment]) -> Policy {
    let flags = flags_of(deployments, "webhook");
    let named = flags.iter().find_map(|flag| flag.strip_prefix("--schedulers="));
    let schedulers = named.unwrap_or(DEFAULT_SCHEDULER).split(',').map(str::to_owned).collect();
    let kinds = flags.iter().find_map(|flag| flag.strip_prefix("--workload-kinds=")?.parse().ok());
    let gang = flags.iter().find_map(|flag| flag.strip_prefix("--gang=")?.parse().ok());
    let driver = flags.iter().find_map(|flag| flag.strip_prefix("--driver=")?.parse().ok());
    Policy { schedulers, workloads: kinds.unwrap_or_default(), gang, driver: driver.unwrap_or_default() }
}

/// The same from the cluster, or the defaults for a user who may not read that.
pub async fn installed_policy(client: &Client) -> Policy {
    policy(&own(client).await.unwrap_or_default())
}

/// Those of the installed allocator. A cluster with only NVIDIA's driver is seen as Cliquet would see it beside that.
pub async fn settings(client: &Client, deployments: &[Deployment]) -> Result<Settings> {
    if !flags_of(deployments, "allocator").is_empty() {
        return settings_in(deployments);
    }
    let classes = Api::<DeviceClass>::all(client.clone());
    let has = async |name| call(classes.get_metadata_opt(name)).await.is_ok_and(|it| it.is_some());
    let is_nvidias = has(TEMPLATE_CLASS).await && !has(DIRECT_CLASS).await;
    Ok(Settings { driver: if is_nvidias { Driver::Nvidia } else { Driver::Cliquet }, ..Settings::default() })
}

fn settings_in(deployments: &[Deployment]) -> Result<Settings> {
    let mut flags = flags_of(deployments, "allocator");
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

/// Those that the rack map and the queue rest on.
pub fn kinds_to_show(settings: &Settings) -> impl Iterator<Item = Kind> + use<> {
    use Kind::*;
    let shown = [
        Node,
        FabricNode,
        Clique,
        ComputeDomain,
        Pod,
        ResourceClaim,
        ResourceClaimTemplate,
        ResourceSlice,
        ChannelSlice,
    ];
    settings.kinds().filter(move |kind| shown.contains(kind))
}

/// Which part of Cliquet one of its own objects belongs to.
pub fn component(object: &impl ResourceExt) -> &str {
    object.labels().get("app.kubernetes.io/component").map_or("", String::as_str)
}

/// The one that an allocator's Pod is set up for.
pub fn driver_of(allocator: &PodSpec) -> Driver {
    let mut flags = allocator.containers.iter().flat_map(|it| &it.args).flatten();
    flags.find_map(|flag| flag.strip_prefix("--driver=")?.parse().ok()).unwrap_or_default()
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
