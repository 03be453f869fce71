use cliquet_api::names::{NVIDIA_DAEMON_CLASS, label};
use cliquet_service::cluster::{Change, watch};
use futures::StreamExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::mpsc::{Receiver, channel};
use tokio::task::JoinSet;
use tracing::warn;

use crate::model::{GPU_DRIVER, Kind, Object};

/// Beyond this the watches wait, and one that falls too far behind lists again.
pub(super) const MAX_QUEUED: usize = 16_384;

/// An object that cannot be read is `None`.
type Changes = Receiver<(Kind, Change<Option<Object>>)>;

/// Watches every kind until the set of tasks is dropped. Each kind's first change is its full list.
pub(super) fn start(client: &Client) -> (JoinSet<()>, Changes) {
    let (sender, receiver) = channel(MAX_QUEUED);
    let tasks = Kind::all().map(|kind| {
        let config = match kind {
            Kind::Pod => Config::default().fields("status.phase!=Succeeded,status.phase!=Failed"),
            Kind::ResourceSlice => Config::default().fields(&format!("spec.driver={GPU_DRIVER}")),
            Kind::ControllerRevision => {
                Config::default().labels("app.kubernetes.io/name=cliquet,app.kubernetes.io/component=daemon")
            }
            Kind::DeviceClass => Config::default().fields(&format!("metadata.name={NVIDIA_DAEMON_CLASS}")),
            Kind::DaemonSet => Config::default().labels(label::DOMAIN_UID),
            _ => Config::default(),
        };
        let api = match kind {
            Kind::ControllerRevision => Api::default_namespaced_with(client.clone(), &kind.resource()),
            _ => Api::all_with(client.clone(), &kind.resource()),
        };
        let (mut changes, sender) = (watch(api, config, move |object| read(kind, object)), sender.clone());
        async move {
            while let Some(change) = changes.next().await
                && sender.send((kind, change)).await.is_ok()
            {}
        }
    });
    (tasks.collect(), receiver)
}

pub(super) fn read(
    kind: Kind,
    DynamicObject { mut metadata, mut data, .. }: DynamicObject,
) -> Option<Object> {
    metadata.managed_fields = None;
    data["metadata"] = json!(metadata);
    let read = Object::read(kind, &data);
    read.inspect_err(
        |error| warn!(?kind, metadata.namespace, metadata.name, %error, "ignoring an unreadable object"),
    )
    .ok()
}
