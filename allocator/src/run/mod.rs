//! The loop around the planner: watch, plan, write.

mod events;
mod executor;
pub mod metrics;
mod signer;
mod turns;
pub mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_service::cluster::Limiter;
use futures::future::join_all;
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use self::events::Reporter;
use self::executor::send;
use self::metrics::Metrics;
use self::signer::Signer;
use self::turns::{Attempts, FIRST_RETRY, Turn};
use self::watches::Watches;
use cliquet_planner::model::{Key, Kind};
use cliquet_planner::snapshot::Snapshot;
use cliquet_planner::writes::Write;
use cliquet_planner::{Memory, Settings};

/// Plans for everything this often, which also renews the Events of Pods that still wait.
const REVIEW_EVERY: Duration = Duration::from_secs(60);
/// One operator's broken conversion webhook must not stop all placement.
const WAIT_FOR_WORKLOADS: Duration = Duration::from_secs(10);
/// The gauges are this fresh, unless that would take over a hundredth of the time.
const SURVEY_EVERY: Duration = Duration::from_secs(1);
const CALLS_IN_FLIGHT: usize = 32;

/// Allocates until it is dropped. `writes_per_second` bounds the load on the API server.
pub async fn allocate(client: Client, settings: Settings, writes_per_second: u32, metrics: &Metrics) {
    let (mut snapshot, mut memory) = (Snapshot::default(), Memory::default());
    let workloads = settings.workloads;
    let mut watches = Watches::start(&client, Kind::all(workloads), workloads);
    let (mut unread, began): (BTreeSet<_>, _) = (Kind::all(workloads).collect(), Instant::now());
    while !unread.is_empty() {
        let is_optional = unread.iter().all(|kind| kind.is_optional());
        tokio::select! {
            Some(kind) = watches.next(&mut snapshot) => drop(unread.remove(&kind)),
            () = sleep_until(began + WAIT_FOR_WORKLOADS), if is_optional => {
                let kinds: Vec<_> = std::mem::take(&mut unread).into_iter().map(|kind| kind.resource().kind).collect();
                warn!(?kinds, "cannot list these yet; until then their sizes are read from their Pods");
            }
        }
    }
    info!("read the cluster");

    let (reporter, signer) = (Reporter::start(client.clone()), Signer::new(client.clone()));
    let (limiter, mut attempts) = (Limiter::new(writes_per_second, CALLS_IN_FLIGHT), Attempts::default());
    // Timers must not jump with the wall clock.
    let (started, epoch) = (Instant::now(), Timestamp::now());
    let (mut review_at, mut retries) = (started, BTreeMap::<(Kind, Key), (Instant, Write)>::new());
    let mut survey_at = started;
    // A plan's worth of writes takes at most a second, so that a flood of groups holds up none that is nearly placed.
    let most = writes_per_second as usize;
    loop {
        let now = Instant::now();
        if now >= review_at {
            snapshot.touch_all();
            review_at = now + REVIEW_EVERY;
        }
        retries
            .extract_if(.., |_, (at, _)| *at <= now)
            .for_each(|(_, (_, write))| snapshot.touch(write.kind, &write.key, write.domain.as_ref()));
        let changed = snapshot.take_changes();
        let plan;
        (plan, memory) =
            cliquet_planner::plan(&snapshot, &changed, &settings, memory, epoch + (now - started));
        let planning = now.elapsed();
        reporter.tell(plan.events);
        plan.milestones.into_iter().for_each(|milestone| metrics.observe(milestone));
        let is_surveyed = now >= survey_at;
        if is_surveyed {
            metrics.survey(&snapshot);
            survey_at = now + SURVEY_EVERY.max((now.elapsed() - planning) * 100);
        }

        let Turn { writes, deferred, held_back: mut later } = attempts.choose(plan.writes, most, now);
        debug!(writes = writes.len(), deferred = deferred.len(), ?planning, "planned");
        deferred.iter().for_each(|write| snapshot.touch(write.kind, &write.key, write.domain.as_ref()));
        memory.note_backlog((!deferred.is_empty()).then_some(writes_per_second));
        let answers = join_all(
            writes.iter().map(|write| send(&client, &limiter, &signer, &snapshot, workloads, write)),
        )
        .await;
        for (write, answer) in writes.iter().zip(answers) {
            memory.note_answer(write, answer.refusal.as_deref());
            match answer.object {
                Some(object) => snapshot.apply(object),
                // Nothing new may come of it through a watch, so look again unasked.
                None => later.push((now + FIRST_RETRY, write.clone())),
            }
        }
        retries.extend(later.into_iter().map(|(at, write)| ((write.kind, write.key.clone()), (at, write))));

        if writes.is_empty() {
            // With a long queue in a busy cluster, this leaves most of the processor to the watches.
            if planning > Duration::from_millis(2) {
                sleep(planning * 3).await;
            }
            let timer = memory.wake_at().map(|time| started + time.duration_since(epoch).unsigned_abs());
            let wake_at = retries
                .values()
                .map(|(at, _)| *at)
                .chain(timer)
                .chain((!is_surveyed).then_some(survey_at))
                .fold(review_at, Instant::min);
            tokio::select! {
                Some(_) = watches.next(&mut snapshot) => {}
                () = sleep_until(wake_at) => {}
            }
        }
        watches.catch_up(&mut snapshot);
    }
}
