//! Writes Events in the background, so that explaining never slows placing.

use std::sync::{Arc, Mutex};

use cliquet_api::domain::{short_hash, with_suffix};
use cliquet_api::names::{MANAGER, label};
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::{CallError, Pacer, call};
use cliquet_service::process::lock;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use super::outbox::{Entry, Outbox, RENEW_AFTER, UPDATE_AFTER};
use cliquet_planner::report::{Event, Topic};

const EVENTS_PER_SECOND: u32 = 50;
const MAX_MESSAGE_BYTES: usize = 1024;

pub(super) struct Reporter {
    shared: Arc<(Mutex<Outbox>, Notify)>,
    _task: JoinSet<()>,
}

impl Reporter {
    pub fn start(client: Client) -> Self {
        let shared = Arc::<(Mutex<Outbox>, Notify)>::default();
        Self { _task: JoinSet::from_iter([deliver(client, shared.clone())]), shared }
    }

    pub fn tell(&self, events: Vec<Event>) {
        let (mut outbox, now) = (lock(&self.shared.0), Instant::now());
        events.into_iter().for_each(|event| outbox.tell(event, now));
        if outbox.has_queued() {
            self.shared.1.notify_one();
        }
    }
}

async fn deliver(client: Client, shared: Arc<(Mutex<Outbox>, Notify)>) {
    let ((outbox, news), pacer) = (&*shared, Pacer::new(EVENTS_PER_SECOND));
    let (mut forget_at, mut calls) = (Instant::now() + RENEW_AFTER, JoinSet::new());
    loop {
        let now = Instant::now();
        if now >= forget_at {
            lock(outbox).forget_old(now);
            forget_at = now + RENEW_AFTER;
        }
        while calls.try_join_next().is_some() {}
        let next =
            lock(outbox).take(now).map(|it| (it.event.clone(), stored_form(it, client.default_namespace())));
        match next {
            Ok((event, (name, stored))) => {
                calls.spawn(write(client.clone(), shared.clone(), event, name, stored));
                pacer.wait().await;
            }
            Err(later) => drop(timeout_at(later, news.notified()).await),
        }
    }
}

/// Its namespace's other Events wait until it returns.
async fn write(
    client: Client,
    shared: Arc<(Mutex<Outbox>, Notify)>,
    event: Event,
    name: String,
    stored: Value,
) {
    let (outbox, news) = &*shared;
    let api =
        Api::<core::Event>::namespaced(client, stored["metadata"]["namespace"].as_str().unwrap_or_default());
    if let Err(error) =
        call(api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&stored))).await
    {
        warn!(object = %event.key, event.message, %error, "cannot write an Event");
        // Without a record of it, the same Event is queued again.
        let id = (event.uid.clone(), event.topic);
        let is_latest = lock(outbox).forget_unless_queued(&id);
        // A namespace that is ending answers 403.
        if is_latest && error.is_passing() && !matches!(error, CallError::Refused { code: 403, .. }) {
            lock(outbox).tell(event.clone(), Instant::now());
            sleep(Backoff::new(UPDATE_AFTER, UPDATE_AFTER).delay()).await;
        }
    }
    lock(outbox).finish(&event.key.namespace);
    news.notify_one();
}

/// Its name follows from the object and the topic, so that a new leader updates the same Event.
fn stored_form(Entry { event, first, count, .. }: &Entry, own_namespace: &str) -> (String, Value) {
    let name = with_suffix(&event.key.name, &short_hash([&*event.uid, &format!("{:?}", event.topic)]));
    let resource = event.kind.resource();
    let namespace = if event.key.namespace.is_empty() { "default" } else { &event.key.namespace };
    let mut stored = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": namespace},
        "involvedObject": {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "namespace": event.key.namespace,
            "name": event.key.name,
            "uid": event.uid,
        },
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message[..event.message.floor_char_boundary(MAX_MESSAGE_BYTES)],
        "source": {"component": "cliquet-allocator"},
        "firstTimestamp": Time(*first),
        "lastTimestamp": Time(Timestamp::now()),
        "count": count,
    });
    if event.topic == Topic::Preemption {
        // An Event lives in the namespace of what it involves, and tenants cannot read ours.
        stored["metadata"] =
            json!({"name": name, "namespace": own_namespace, "labels": {label::CONCERNS: namespace}});
        stored["related"] = stored["involvedObject"].take();
        stored["involvedObject"] = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": own_namespace, "name": "cliquet-allocator"});
    }
    (name, stored)
}
