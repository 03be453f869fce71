//! What `doctor` reads. Each part may be refused by itself.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Context, Result};
use cliquet_api::driver::Driver;
use cliquet_api::names::annotation::{CONTAINERS, INDEX};
use cliquet_api::names::{DRIVER, label};
use cliquet_api::resources::{Clique, ComputeDomain, FabricNode};
use cliquet_planner::Settings;
use cliquet_service::cluster::{CallError, call};
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use k8s_openapi::api::resource::v1::{DeviceClass, ResourceSlice};
use kube::api::{ListParams, PostParams};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::cluster::{component, flag, flags_in, flags_of, list_some, own, settings_in};

const EXPIRY: &str = "cliquet_certificate_expiry_timestamp_seconds ";
/// Twice the Lease's term, since this machine's clock may be off.
const LEASE_IS_STALE: i64 = 30;

pub type Read<T> = Result<T, CallError>;

pub struct Facts {
    pub version: String,
    /// The one that the allocator is set up for.
    pub driver: Driver,
    /// The allocator's, or why they are not known. Before it is installed, they are the defaults.
    pub settings: Result<Settings, String>,
    /// Beside NVIDIA's driver: its slices of channels.
    pub slices: Read<Vec<ResourceSlice>>,
    pub nodes: Read<Vec<Node>>,
    pub fabric: Read<Vec<FabricNode>>,
    pub cliques: Read<Vec<Clique>>,
    /// Whether the cluster lacks the kind ComputeDomain.
    pub lacks_domains: bool,
    /// Those of Cliquet's own that the cluster serves.
    pub kinds: Read<Vec<String>>,
    pub classes: Read<Vec<DeviceClass>>,
    /// Cliquet's own.
    pub pods: Read<Vec<Pod>>,
    pub leases: Read<Vec<Lease>>,
    pub webhooks: Read<Vec<MutatingWebhookConfiguration>>,
    /// What admission would make of an annotated Pod.
    pub trial: Read<Pod>,
    /// When the first of the certificates that the webhook's replicas serve expires, if they could be asked.
    pub serving_expiry: Option<i64>,
    /// Whether the webhook issues its own certificates, and their Secret is known to be gone.
    pub lacks_secret: bool,
}

pub async fn all<K>(client: &Client, fields: &str) -> Read<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    list_some(&Api::all(client.clone()), ListParams::default().fields(fields), |_| true).await
}

impl Facts {
    pub async fn read(client: &Client) -> Result<Self> {
        let version = call(client.apiserver_version()).await.context("cannot reach the cluster")?.git_version;
        let (nodes, fabric, cliques, classes, pods, deployments, kinds, leases, webhooks, trial) = tokio::join!(
            all(client, ""),
            all(client, ""),
            all(client, ""),
            all(client, ""),
            own::<Pod>(client),
            own::<Deployment>(client),
            own_kinds(client),
            all(client, "metadata.name=cliquet-allocator"),
            all(client, "metadata.name=cliquet-webhook"),
            try_admission(client),
        );
        let flags = deployments.map(|all| flags_of(&all, "allocator")).map_err(|error| error.to_string());
        let driver = flag(flags.iter().flatten(), "driver").unwrap_or_default();
        let settings = flags.and_then(|flags| settings_in(flags).map_err(|error| format!("{error:#}")));
        // FabricNodes outlast our plugin.
        let (fabric, slices) = match driver {
            Driver::Cliquet => (fabric, Ok(Vec::new())),
            Driver::Nvidia => (Ok(Vec::new()), all(client, &format!("spec.driver={DRIVER}")).await),
        };
        let replicas = pods.iter().flatten().filter(|pod| component(*pod) == "webhook");
        let serving_expiry =
            join_all(replicas.map(|pod| serving_expiry(client, pod))).await.into_iter().flatten().min();
        let domains =
            call(Api::<ComputeDomain>::all(client.clone()).list_metadata(&ListParams::default().limit(1)))
                .await;
        let lacks_domains = domains.is_err_and(|error| error.is_not_found());
        let lacks_secret = lacks_secret(client, pods.as_deref().unwrap_or_default()).await;
        Ok(Self {
            lacks_secret,
            version,
            driver,
            slices,
            lacks_domains,
            settings,
            kinds,
            nodes,
            fabric,
            cliques,
            classes,
            pods,
            leases,
            webhooks,
            trial,
            serving_expiry,
        })
    }

    pub fn leader(&self, now: Timestamp) -> Option<&String> {
        self.leases.iter().flatten().filter_map(|lease| lease.spec.as_ref()).find_map(|lease| {
            let is_fresh = now.duration_since(lease.renew_time.as_ref()?.0).as_secs() < LEASE_IS_STALE;
            lease.holder_identity.as_ref().filter(|holder| is_fresh && !holder.is_empty())
        })
    }

    /// The names of each clique's nodes.
    pub fn nodes_by_clique(&self) -> Result<BTreeMap<&String, Vec<String>>, &CallError> {
        let reported =
            self.fabric.as_ref()?.iter().filter_map(|it| Some((&it.status.as_ref()?.clique, it.name_any())));
        let nodes = if self.driver == Driver::Nvidia { &self.nodes.as_ref()?[..] } else { &[] };
        let labelled = nodes.iter().filter_map(|it| Some((it.labels().get(label::CLIQUE)?, it.name_any())));
        let mut cliques = BTreeMap::<_, Vec<_>>::new();
        for (clique, node) in reported.chain(labelled).filter(|(clique, _)| !clique.is_empty()) {
            cliques.entry(clique).or_default().push(node);
        }
        Ok(cliques)
    }
}

/// A dry run, which stores nothing. The Pod meets the strictest Pod Security level.
async fn try_admission(client: &Client) -> Read<Pod> {
    let security = json!({"runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
    let container = json!({"name": "main", "image": "none", "securityContext": security});
    let annotations = json!({INDEX: "0", CONTAINERS: "main"});
    let pod = json!({"metadata": {"generateName": "cliquet-doctor-", "annotations": annotations}, "spec": {"containers": [container]}});
    let pod = serde_json::from_value(pod).expect("it is a Pod");
    call(
        Api::default_namespaced(client.clone())
            .create(&PostParams { dry_run: true, ..PostParams::default() }, &pod),
    )
    .await
}

async fn own_kinds(client: &Client) -> Read<Vec<String>> {
    match call(client.list_api_group_resources(&Clique::api_version(&()))).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        served => Ok(served?.resources.into_iter().map(|it| it.kind).collect()),
    }
}

async fn lacks_secret(client: &Client, pods: &[Pod]) -> bool {
    let secret_of = |pod: &Pod| flag::<String>(flags_in(pod.spec.as_ref()?), "manage-certificates");
    let named = pods.iter().find_map(|pod| pod.metadata.namespace.as_ref().zip(secret_of(pod)));
    let Some((namespace, name)) = named else { return false };
    call(Api::<Secret>::namespaced(client.clone(), namespace).get_metadata(&name))
        .await
        .is_err_and(|it| it.is_not_found())
}

async fn serving_expiry(client: &Client, pod: &Pod) -> Option<i64> {
    let pods = Request::new(Pod::url_path(&(), pod.metadata.namespace.as_deref()));
    let request = pods.get_subresource("proxy/metrics", &format!("{}:8080", pod.name_any())).ok()?;
    let metrics = call(client.request_text(request)).await.ok()?;
    metrics.lines().find_map(|line| line.strip_prefix(EXPIRY)?.parse().ok()).filter(|time| *time > 0)
}
