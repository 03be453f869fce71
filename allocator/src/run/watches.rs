//! Keeps the snapshot current.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Debug;

use anyhow::{Context, Result};
use cliquet_api::names::{DRIVER, label};
use cliquet_api::skim::{OfAny, OfPod, Outline, Skimmed};
use cliquet_api::workloads::Registry;
use cliquet_service::cluster::{self, CallError, events};
use futures::StreamExt;
use futures::future::try_join_all;
use kube::api::{ApiResource, ListParams, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::JoinSet;
use tracing::{info, warn};

use cliquet_planner::Settings;
use cliquet_planner::model::{Kind, Object};
use cliquet_planner::snapshot::Snapshot;

/// Beyond this the watches wait, and one that falls too far behind lists again.
const MAX_QUEUED: usize = 4096;
/// A page of each kind is in memory at once, as JSON values, which are far larger than what is kept.
const PAGE: u32 = 200;
/// A new leader waits for these, and smaller pages would take it a third longer.
const PAGE_OF_PODS: u32 = 500;

/// Where objects are read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// Everywhere.
    Cluster,
    /// In the client's namespace. Its user need not be allowed to see other projects' kinds.
    Namespace,
}

/// Watches some kinds until it is dropped.
pub struct Watches {
    events: Receiver<(Kind, Event<Object>)>,
    /// The lists that have not ended yet. A plan must never see half of one.
    lists: HashMap<Kind, Vec<Object>>,
    _tasks: JoinSet<()>,
}

impl Watches {
    /// Starts watching.
    pub fn start(
        client: &Client,
        scope: Scope,
        kinds: impl IntoIterator<Item = Kind>,
        workloads: Registry,
    ) -> Self {
        let ((sender, events), mut tasks) = (channel(MAX_QUEUED), JoinSet::new());
        for kind in kinds {
            match kind {
                Kind::Pod => {
                    tasks.spawn(follow::<OfPod>(client.clone(), scope, kind, workloads, sender.clone()))
                }
                _ => tasks.spawn(follow::<OfAny>(client.clone(), scope, kind, workloads, sender.clone())),
            };
        }
        Self { events, lists: HashMap::new(), _tasks: tasks }
    }

    /// Waits until the snapshot changes, and gives the kind that did. Each kind's first change is its full list.
    pub async fn next(&mut self, snapshot: &mut Snapshot) -> Option<Kind> {
        loop {
            let (kind, event) = self.events.recv().await?;
            if self.take_in(snapshot, kind, event) {
                return Some(kind);
            }
        }
    }

    /// Takes in what has arrived already.
    pub fn catch_up(&mut self, snapshot: &mut Snapshot) {
        for _ in 0..MAX_QUEUED {
            let Ok((kind, event)) = self.events.try_recv() else { return };
            self.take_in(snapshot, kind, event);
        }
    }

    /// Returns whether the snapshot has changed.
    fn take_in(&mut self, snapshot: &mut Snapshot, kind: Kind, event: Event<Object>) -> bool {
        let is_part_of_list = matches!(event, Event::Init | Event::InitApply(_));
        match event {
            Event::Init => drop(self.lists.remove(&kind)),
            Event::InitApply(object) => self.lists.entry(kind).or_default().push(snapshot.share(object)),
            Event::InitDone => {
                let all = self.lists.remove(&kind).unwrap_or_default();
                if !all.is_empty() {
                    info!(kind = kind.resource().kind, count = all.len(), "listed");
                }
                snapshot.reset(kind, all);
            }
            Event::Apply(object) => snapshot.apply(object),
            Event::Delete(object) => snapshot.apply(object.deleted()),
        }
        !is_part_of_list
    }
}

/// Reads some kinds once. Unlike a watch, it fails if the server refuses.
pub async fn snapshot(
    client: &Client,
    scope: Scope,
    kinds: impl IntoIterator<Item = Kind>,
    settings: &Settings,
) -> Result<Snapshot> {
    let workloads = settings.workloads;
    let lists = kinds.into_iter().map(async |kind| {
        let all = match kind {
            Kind::Pod => list::<OfPod>(client.clone(), scope, kind, workloads).await,
            _ => list::<OfAny>(client.clone(), scope, kind, workloads).await,
        };
        anyhow::Ok((kind, all.with_context(|| format!("cannot list {}", kind.resource().plural))?))
    });
    let mut snapshot = Snapshot::new(settings);
    try_join_all(lists).await?.into_iter().for_each(|(kind, all)| snapshot.reset(kind, all));
    Ok(snapshot)
}

async fn list<O: Outline + Clone + Debug>(
    client: Client,
    scope: Scope,
    kind: Kind,
    workloads: Registry,
) -> Result<Vec<Object>, CallError> {
    let (api, Config { label_selector, field_selector, .. }) = source::<O>(client, scope, kind);
    let selectors = ListParams { label_selector, field_selector, ..ListParams::default() };
    match cluster::list(&api, selectors, |watched| read(kind, &watched.object.0, workloads)).await {
        // A cluster with only NVIDIA's driver has no ledgers.
        Err(error) if error.is_not_found() && (kind.is_optional() || kind == Kind::Clique) => Ok(Vec::new()),
        Err(error) if error.is_forbidden() && kind.is_optional() && scope == Scope::Namespace => {
            Ok(Vec::new())
        }
        all => all,
    }
}

fn source<O>(client: Client, scope: Scope, kind: Kind) -> (Api<Watched<O>>, Config) {
    let config = match kind {
        Kind::Pod => Config::default().fields("status.phase!=Succeeded,status.phase!=Failed"),
        Kind::ResourceSlice => Config::default().fields(&format!("spec.driver!={DRIVER}")),
        Kind::ChannelSlice => Config::default().fields(&format!("spec.driver={DRIVER}")),
        Kind::ControllerRevision => {
            Config::default().labels("app.kubernetes.io/name=cliquet,app.kubernetes.io/component=daemon")
        }
        Kind::ProvisioningRequest | Kind::PodTemplate => Config::default().labels(label::DOMAIN),
        Kind::DaemonSet => Config::default().labels(label::DOMAIN_UID),
        _ => Config::default(),
    };
    let api: Api<Watched<O>> = match (scope, kind) {
        (Scope::Namespace, _) | (_, Kind::ControllerRevision) => {
            Api::default_namespaced_with(client, &kind.resource())
        }
        _ => Api::all_with(client, &kind.resource()),
    };
    (api, config.page_size(if kind == Kind::Pod { PAGE_OF_PODS } else { PAGE }))
}

async fn follow<O>(
    client: Client,
    scope: Scope,
    kind: Kind,
    workloads: Registry,
    sender: Sender<(Kind, Event<Object>)>,
) where
    O: Outline + Clone + Debug + Send + 'static,
{
    // Not a streaming list: kube asks for that at any version, and a new leader must not start from an old one.
    let (api, config) = source(client, scope, kind);
    let (mut events, read) =
        (events(api, config), |watched: Watched<O>| read(kind, &watched.object.0, workloads));
    while let Some(event) = events.next().await {
        let event = match event {
            Event::Init => Some(Event::Init),
            Event::InitApply(object) => read(object).map(Event::InitApply),
            Event::InitDone => Some(Event::InitDone),
            Event::Apply(object) => read(object).map(Event::Apply),
            Event::Delete(object) => read(object).map(Event::Delete),
        };
        if let Some(event) = event
            && sender.send((kind, event)).await.is_err()
        {
            return;
        }
    }
}

pub(super) fn read(kind: Kind, object: &Value, workloads: Registry) -> Option<Object> {
    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
    Object::read(kind, object, workloads)
        .inspect_err(|error| warn!(?kind, namespace, name, %error, "ignoring an unreadable object"))
        .ok()
}

/// As `DynamicObject`, which would read every byte of every Pod twice.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Skimmed<O>", bound = "O: Outline")]
struct Watched<O> {
    object: Skimmed<O>,
    /// Only the resourceVersion, from which a watch resumes.
    metadata: ObjectMeta,
}

impl<O> From<Skimmed<O>> for Watched<O> {
    fn from(object: Skimmed<O>) -> Self {
        let resource_version = object.0["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        Self { object, metadata: ObjectMeta { resource_version, ..ObjectMeta::default() } }
    }
}

impl<O> Resource for Watched<O> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
