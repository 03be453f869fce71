//! The loop around the planner: watch, plan, write.

mod dispatch;
mod events;
mod executor;
mod fleet;
pub mod metrics;
mod outbox;
mod signer;
mod turns;
pub mod usage;
pub mod watches;

use std::collections::BTreeSet;
use std::time::Duration;

use cliquet_api::resources::RackShape;
use cliquet_planner::report::overview::Overview;
use cliquet_planner::report::rack_shapes;
use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use self::dispatch::Dispatcher;
use self::events::Reporter;
use self::executor::Executor;
use self::metrics::Metrics;
use self::usage::Rates;
use self::watches::{Scope, Watches};
use cliquet_planner::snapshot::Snapshot;
use cliquet_planner::{Memory, Settings};

/// Plans for everything this often, which also renews the Events of Pods that still wait.
const REVIEW_EVERY: Duration = Duration::from_secs(60);
/// One operator's broken conversion webhook must not stop all placement.
const WAIT_FOR_WORKLOADS: Duration = Duration::from_secs(10);
/// The gauges are this fresh, unless that would take over a hundredth of the time.
const SURVEY_EVERY: Duration = Duration::from_secs(1);

/// How one leader works.
pub struct Term {
    /// The planner's.
    pub settings: Settings,
    /// It bounds the load on the API server.
    pub writes_per_second: u32,
    /// Those that every user may know.
    pub public_flags: Vec<String>,
    /// When the term before it ended, if that is known.
    pub last_term_end: Option<Timestamp>,
}

/// What each survey passes on. Its receivers are woken by the first, and then only by news.
#[derive(Default)]
struct Surveys {
    racks: watch::Sender<Vec<RackShape>>,
    rates: watch::Sender<Rates>,
    has_any: bool,
    /// Whether the next would differ even if the cluster did not.
    is_passing: bool,
}

impl Surveys {
    fn take(&mut self, snapshot: &Snapshot, settings: &Settings, metrics: &Metrics) {
        fn pass_on<T: PartialEq>(sender: &watch::Sender<T>, value: T, is_first: bool) {
            if is_first || *sender.borrow() != value {
                sender.send_replace(value);
            }
        }
        let (overview, is_first) = (
            Overview::of(snapshot, settings).with_holdings(snapshot, Timestamp::now()),
            !std::mem::replace(&mut self.has_any, true),
        );
        self.is_passing = overview.namespaces.values().any(|it| it.is_ending);
        metrics.show(&overview, snapshot.domain_counts());
        pass_on(&self.racks, rack_shapes(snapshot), is_first);
        pass_on(&self.rates, usage::rates(&overview.namespaces), is_first);
    }
}

/// Allocates until it is dropped.
pub async fn allocate(client: Client, term: Term, metrics: &Metrics) {
    let surveys = Surveys::default();
    let (racks, rates) = (surveys.racks.subscribe(), surveys.rates.subscribe());
    tokio::join!(
        keep_planning(client.clone(), term.settings, term.writes_per_second, surveys, metrics),
        fleet::keep_fleet(client.clone(), &term.public_flags, racks),
        usage::keep_meter(client, &metrics.usage, rates, term.last_term_end),
    );
}

async fn keep_planning(
    client: Client,
    settings: Settings,
    writes_per_second: u32,
    mut surveys: Surveys,
    metrics: &Metrics,
) {
    let (mut snapshot, mut memory) = (Snapshot::new(&settings), Memory::default());
    let workloads = settings.workloads;
    let mut watches = Watches::start(&client, Scope::Cluster, settings.kinds(), workloads);
    let (mut unread, began): (BTreeSet<_>, _) = (settings.kinds().collect(), Instant::now());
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

    let reporter = Reporter::start(client.clone());
    let mut dispatcher = Dispatcher::new(Executor::new(client, workloads), writes_per_second);
    // Timers must not jump with the wall clock.
    let (started, epoch) = (Instant::now(), Timestamp::now());
    let (mut review_at, mut survey_at) = (started, started);
    loop {
        let now = Instant::now();
        if now >= review_at {
            snapshot.touch_all();
            review_at = now + REVIEW_EVERY;
        }
        dispatcher.catch_up(&mut snapshot, &mut memory);
        let changed = snapshot.take_changes();
        let plan;
        (plan, memory) =
            cliquet_planner::plan(&snapshot, &changed, &settings, memory, epoch + (now - started));
        let planning = now.elapsed();
        reporter.tell(plan.events);
        plan.milestones.into_iter().for_each(|milestone| metrics.observe(milestone));
        let is_surveyed = now >= survey_at;
        if is_surveyed {
            surveys.take(&snapshot, &settings, metrics);
            survey_at = now + SURVEY_EVERY.max((now.elapsed() - planning) * 100);
        }

        debug!(writes = plan.writes.len(), ?planning, "planned");
        if !dispatcher.make(plan.writes, &mut snapshot, &mut memory).await {
            // With a long queue in a busy cluster, this leaves most of the processor to the watches.
            if planning > Duration::from_millis(2) {
                sleep(planning * 3).await;
            }
            let timer = memory.wake_at().map(|time| started + time.duration_since(epoch).unsigned_abs());
            let wake_at = dispatcher
                .next_retry()
                .into_iter()
                .chain(timer)
                .chain((!is_surveyed || surveys.is_passing).then_some(survey_at))
                .fold(review_at, Instant::min);
            tokio::select! {
                Some(_) = watches.next(&mut snapshot) => {}
                answered = dispatcher.next_answer() => dispatcher.take_in(answered, &mut snapshot, &mut memory),
                () = sleep_until(wake_at) => {}
            }
        }
        watches.catch_up(&mut snapshot);
    }
}
