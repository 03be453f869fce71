//! Makes a plan's writes, so that one that hangs delays no other.
//!
//! The next plan waits for answers that are prompt, since it would only repeat their writes. One that is
//! late is left to run.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cliquet_planner::Memory;
use cliquet_planner::model::{Key, Kind};
use cliquet_planner::snapshot::Snapshot;
use cliquet_planner::writes::Write;
use cliquet_service::cluster::Pacer;
use tokio::task::{Id, JoinSet};
use tokio::time::{Instant, timeout_at};

use super::executor::{Answer, Executor};
use super::turns::{Attempts, Turn};

const AWAITED_AT_ONCE: usize = 32;
/// The writes in flight are late when none has been answered for this long, or when one is that old.
const PROMPT: Duration = Duration::from_millis(100);
const OVERDUE: Duration = Duration::from_secs(1);

/// Drops its writes when it is dropped.
pub(super) struct Dispatcher {
    executor: Arc<Executor>,
    pacer: Pacer,
    per_second: u32,
    attempts: Attempts,
    calls: JoinSet<Finished>,
    /// The calls whose answers the next plan waits for.
    awaited: HashMap<Id, (Instant, Arc<Write>)>,
    /// What to plan for again at a time, and what when a late write has its answer.
    retries: BTreeMap<(Kind, Key), (Instant, Option<Key>)>,
    blocked: BTreeMap<(Kind, Key), Option<Key>>,
}

pub(super) struct Finished {
    write: Arc<Write>,
    answer: Answer,
    took: Duration,
}

impl Dispatcher {
    pub fn new(executor: Executor, per_second: u32) -> Self {
        let (attempts, calls, awaited, retries, blocked) = Default::default();
        let (executor, pacer) = (Arc::new(executor), Pacer::new(per_second));
        Self { executor, pacer, per_second, attempts, calls, awaited, retries, blocked }
    }

    /// Returns whether it waited for any, in which case there is more to plan.
    pub async fn make(&mut self, planned: Vec<Write>, snapshot: &mut Snapshot, memory: &mut Memory) -> bool {
        // A turn takes at most a second, so that a flood of groups holds up none that is nearly placed.
        let Turn { awaited, unawaited, deferred, blocked, held_back } =
            self.attempts.choose(planned, self.per_second as usize, Instant::now());
        let is_busy = !awaited.is_empty() || !deferred.is_empty();
        memory.note_backlog((!deferred.is_empty()).then_some(self.per_second));
        self.blocked.extend(blocked.into_iter().map(|write| ((write.kind, write.key), write.domain)));
        self.retries
            .extend(held_back.into_iter().map(|(at, write)| ((write.kind, write.key), (at, write.domain))));

        let mut queue = awaited.into_iter();
        loop {
            while self.awaited.len() < AWAITED_AT_ONCE
                && let Some(write) = queue.next()
            {
                let (id, write) = self.start(write, snapshot).await;
                self.awaited.insert(id, (Instant::now(), write));
            }
            let Some(oldest) = self.awaited.values().map(|(since, _)| *since).min() else { break };
            let now = Instant::now();
            match timeout_at(now + PROMPT, self.next_answer()).await {
                Ok(answered) => self.take_in(answered, snapshot, memory),
                Err(_) => break,
            }
            if now > oldest + OVERDUE {
                break;
            }
        }
        self.awaited.drain().for_each(|(_, (_, write))| self.attempts.note_late(&write, Instant::now()));
        for write in unawaited {
            self.start(write, snapshot).await;
        }
        queue.chain(deferred).for_each(|write| snapshot.touch(write.kind, &write.key, write.domain.as_ref()));
        is_busy
    }

    async fn start(&mut self, write: Write, snapshot: &Snapshot) -> (Id, Arc<Write>) {
        self.pacer.wait().await;
        let (write, since) = (Arc::new(write), Instant::now());
        let (call, own) = (self.executor.clone().send(write.clone(), snapshot), write.clone());
        let finish = async move { Finished { answer: call.await, write: own, took: since.elapsed() } };
        (self.calls.spawn(finish).id(), write)
    }

    /// It waits for ever if no write is in flight.
    pub async fn next_answer(&mut self) -> (Id, Finished) {
        match self.calls.join_next_with_id().await {
            Some(ended) => ended.expect("a write does not panic"),
            None => std::future::pending().await,
        }
    }

    pub fn take_in(&mut self, (id, finished): (Id, Finished), snapshot: &mut Snapshot, memory: &mut Memory) {
        let (Finished { write, answer, took }, is_awaited) = (finished, self.awaited.remove(&id).is_some());
        memory.note_answer(&write, answer.refusal.as_deref());
        if answer.is_made {
            memory.note_made(&write);
        }
        let again = self.attempts.note_answer(&write, took < PROMPT, Instant::now());
        // The watches have moved on since a late write began, and its answer must not bring back what was deleted.
        let retry_at = match answer.object {
            Some(object) if is_awaited || snapshot.knows(&object) => {
                snapshot.apply(object);
                None
            }
            Some(_) => Some(self.attempts.await_watch(&write, again)),
            None => Some(again),
        };
        // Nothing new may come of it through a watch, so look again unasked.
        self.retries.extend(retry_at.map(|at| ((write.kind, write.key.clone()), (at, write.domain.clone()))));
        if !is_awaited {
            let blocked = std::mem::take(&mut self.blocked);
            blocked.iter().for_each(|((kind, key), domain)| snapshot.touch(*kind, key, domain.as_ref()));
        }
    }

    /// Takes in the answers that have come, and has the writes planned again whose time it is.
    pub fn catch_up(&mut self, snapshot: &mut Snapshot, memory: &mut Memory) {
        while let Some(ended) = self.calls.try_join_next_with_id() {
            self.take_in(ended.expect("a write does not panic"), snapshot, memory);
        }
        let now = Instant::now();
        let due = self.retries.extract_if(.., |_, (at, _)| *at <= now);
        due.for_each(|((kind, key), (_, domain))| snapshot.touch(kind, &key, domain.as_ref()));
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.values().map(|(at, _)| *at).min()
    }
}

#[cfg(test)]
mod tests {
    use cliquet_planner::Settings;
    use cliquet_planner::writes::{Action, Purpose, Urgency};
    use serde_json::json;

    use super::*;

    /// Gives the times at which a server, which answers late and has no watch, was asked to create one claim.
    async fn creations_within(time: Duration) -> Vec<Duration> {
        let claim = json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {"namespace": "a", "name": "c", "uid": "1", "resourceVersion": "1"},
            "spec": {},
        });
        let ((calls, mut times), start, body) =
            (tokio::sync::mpsc::unbounded_channel(), Instant::now(), claim.to_string());
        let server = axum::Router::new().fallback(async move || {
            calls.send(start.elapsed()).unwrap();
            tokio::time::sleep(PROMPT * 2).await;
            body
        });
        let settings = Settings::default();
        let executor = Executor::new(kube::Client::new(server, "a"), settings.workloads);
        let (mut dispatcher, mut snapshot, mut memory) =
            (Dispatcher::new(executor, 100), Snapshot::new(&settings), Memory::default());
        let write = Write {
            purpose: Purpose::CreateClaim,
            kind: Kind::ResourceClaim,
            key: Key::new("a", "c"),
            action: Action::Create(claim),
            domain: None,
            urgency: Urgency::Claim,
        };
        while start.elapsed() < time {
            dispatcher.catch_up(&mut snapshot, &mut memory);
            dispatcher.make(vec![write.clone()], &mut snapshot, &mut memory).await;
            tokio::time::sleep(PROMPT).await;
        }
        Vec::from_iter(std::iter::from_fn(|| times.try_recv().ok()))
    }

    #[tokio::test(start_paused = true)]
    async fn what_a_late_write_made_is_made_again_only_if_no_watch_shows_it_for_seconds() {
        let times = creations_within(Duration::from_secs(8)).await;
        assert!(matches!(times[..], [_, again] if again > Duration::from_secs(4)), "{times:?}");
    }
}
