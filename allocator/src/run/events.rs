//! Writes Events in the background, so that explaining never slows placing.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cliquet_api::domain::{short_hash, with_suffix};
use cliquet_api::names::{MANAGER, label};
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::{CallError, Limiter};
use cliquet_service::process::lock;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use cliquet_planner::report::{Event, Topic};

const EVENTS_PER_SECOND: u32 = 50;
/// A waiting group's numbers may change with every plan.
const UPDATE_AFTER: Duration = Duration::from_secs(2);
/// The API server forgets Events after an hour by default.
const RENEW_AFTER: Duration = Duration::from_secs(20 * 60);
const MAX_MESSAGE_BYTES: usize = 1024;
/// Beyond this, a new warning is dropped. The planner repeats it for as long as it holds.
const MAX_ENTRIES: usize = 200_000;

type Id = (String, Topic);

struct Entry {
    event: Event,
    first: Timestamp,
    count: u32,
    written: Option<Instant>,
    is_queued: bool,
}

/// Which Events to write, and when.
#[derive(Default)]
struct Outbox {
    entries: HashMap<Id, Entry>,
    queue: BTreeSet<(Instant, Id)>,
}

impl Outbox {
    fn tell(&mut self, event: Event, now: Instant) {
        let id = (event.uid.clone(), event.topic);
        if (!event.is_warning || self.entries.len() >= MAX_ENTRIES) && !self.entries.contains_key(&id) {
            return;
        }
        let new = || Entry {
            event: event.clone(),
            first: Timestamp::now(),
            count: 0,
            written: None,
            is_queued: false,
        };
        let entry = self.entries.entry(id.clone()).or_insert_with(new);
        let is_news = entry.event != event || entry.written.is_none_or(|at| now >= at + RENEW_AFTER);
        if is_news && !entry.is_queued {
            self.queue.insert((entry.written.map_or(now, |at| now.max(at + UPDATE_AFTER)), id));
        }
        (entry.event, entry.is_queued) = (event, entry.is_queued || is_news);
    }

    /// The next Event if one is due, or else when to ask again.
    fn take(&mut self, now: Instant) -> Result<&Entry, Instant> {
        let due = self.queue.first().map(|(due, _)| *due);
        let next = due.filter(|due| *due <= now).and_then(|_| self.queue.pop_first());
        let entry =
            next.and_then(|(_, id)| self.entries.get_mut(&id)).ok_or(due.unwrap_or(now + RENEW_AFTER))?;
        (entry.count, entry.written, entry.is_queued) = (entry.count + 1, Some(now), false);
        Ok(entry)
    }

    fn forget_old(&mut self, now: Instant) {
        self.entries
            .retain(|_, entry| entry.is_queued || entry.written.is_some_and(|at| now < at + RENEW_AFTER * 2));
    }
}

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
        if !outbox.queue.is_empty() {
            self.shared.1.notify_one();
        }
    }
}

async fn deliver(client: Client, shared: Arc<(Mutex<Outbox>, Notify)>) {
    let ((outbox, news), limiter) = (&*shared, Limiter::new(EVENTS_PER_SECOND, 1));
    let own_namespace = client.default_namespace();
    let (mut forget_at, mut backoff) = (Instant::now() + RENEW_AFTER, Backoff::default());
    loop {
        let now = Instant::now();
        if now >= forget_at {
            lock(outbox).forget_old(now);
            forget_at = now + RENEW_AFTER;
        }
        let next =
            lock(outbox).take(now).map(|entry| (entry.event.clone(), stored_form(entry, own_namespace)));
        let (event, (name, stored)) = match next {
            Ok(next) => next,
            Err(later) => {
                let _ = timeout_at(later, news.notified()).await;
                continue;
            }
        };
        let namespace = stored["metadata"]["namespace"].as_str().unwrap_or_default();
        let api = Api::<core::Event>::namespaced(client.clone(), namespace);
        if let Err(error) =
            limiter.call(api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&stored))).await
        {
            warn!(object = %event.key, event.message, %error, "cannot write an Event");
            // Without a record of it, the same Event is queued again. A namespace that is ending answers 403.
            lock(outbox).entries.remove(&(event.uid.clone(), event.topic));
            if error.is_passing() && !matches!(error, CallError::Refused { code: 403, .. }) {
                lock(outbox).tell(event, Instant::now());
                sleep(backoff.delay()).await;
            }
        } else {
            backoff.reset();
        }
    }
}

/// Its name follows from the object and the topic, so that a new leader updates the same Event.
fn stored_form(
    Entry { event, first, count, .. }: &Entry,
    own_namespace: &str,
) -> (String, serde_json::Value) {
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

#[cfg(test)]
mod tests {
    use cliquet_api::reason::Reason;

    use super::*;
    use cliquet_planner::model::{Key, Kind};

    fn event(message: &str, is_warning: bool) -> Event {
        let (key, uid) = (Key::default(), String::new());
        Event {
            kind: Kind::Pod,
            key,
            uid,
            topic: Topic::Waiting,
            reason: Reason::NoRoom,
            message: message.into(),
            is_warning,
        }
    }

    #[test]
    fn only_news_is_written_and_the_latest_wins() {
        let (mut outbox, start) = (Outbox::default(), Instant::now());
        let mut step = |message, is_warning, after| {
            outbox.tell(event(message, is_warning), start + after);
            outbox.take(start + after).ok().map(|entry| entry.event.message.clone())
        };
        assert_eq!(step("placed", false, Duration::ZERO), None);
        assert_eq!(step("has 3", true, Duration::ZERO).as_deref(), Some("has 3"));
        assert_eq!(step("has 2", true, Duration::ZERO), None);
        assert_eq!(step("has 1", true, UPDATE_AFTER).as_deref(), Some("has 1"));
        assert_eq!(step("has 1", true, UPDATE_AFTER * 5), None);
        assert_eq!(step("has 1", true, UPDATE_AFTER + RENEW_AFTER).as_deref(), Some("has 1"));
    }
}
