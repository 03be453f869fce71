//! The plugin's metrics: those of NVIDIA's plugin under their names, and our own.

use std::sync::Mutex;

use cliquet_api::names::DRIVER;
use cliquet_api::resources::{ImexState, ImexStatus};
use cliquet_daemon::protocol::Desired;
use cliquet_service::probes::Registry;
use cliquet_service::process::lock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::time::Instant;

use crate::state::NodeState;

/// All of them.
pub struct Metrics {
    pub(crate) prepare: Operation,
    pub(crate) unprepare: Operation,
    /// NVIDIA's has no bucket below 50 ms, and leaves out the calls that fail.
    pub(crate) prepare_seconds: Histogram,
    imex: Imex,
    channels: Gauge,
    daemons: Gauge,
}

#[derive(Default)]
struct Imex {
    is_failed: Gauge,
    restarts: Counter,
    peers: Family<[(&'static str, &'static str); 1], Gauge>,
    /// The last status in which it was ready.
    last_ready: Mutex<Option<ImexStatus>>,
}

impl Imex {
    fn follow(&self, status: ImexStatus, is_wanted: bool) {
        self.is_failed.set(matches!(status.state, ImexState::Failed | ImexState::Unknown).into());
        for (state, peers) in [("connected", &status.connected), ("unreachable", &status.unreachable)] {
            self.peers.get_or_create(&[("state", state)]).set(peers.len() as i64);
        }
        let mut last = lock(&self.last_ready);
        match status.state {
            ImexState::Ready => {
                let is_another =
                    last.as_ref().is_some_and(|it| it.domain == status.domain && it.since != status.since);
                self.restarts.inc_by(is_another.into());
                *last = Some(status);
            }
            _ if !is_wanted => *last = None,
            _ => {}
        }
    }
}

/// One of kubelet's two calls.
pub(crate) struct Operation {
    successes: Counter,
    seconds: Histogram,
    in_flight: Gauge,
    errors: Counter,
}

type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

fn labels(more: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    [("driver", DRIVER)].iter().chain(more).map(|(key, value)| (*key, (*value).to_owned())).collect()
}

impl Metrics {
    /// Adds them to a registry.
    pub fn register(registry: &mut Registry, node: &str) -> Self {
        let (own, imex) = (registry.sub_registry_with_prefix("cliquet"), Imex::default());
        let prepare_seconds = Histogram::new(exponential_buckets(0.002, 2.0, 16));
        own.register(
            "prepare_duration_seconds",
            "How long a Prepare took, with its waiting, whether or not it failed",
            prepare_seconds.clone(),
        );
        own.register(
            "imex_failed",
            "1 if the node's IMEX cannot run or does not answer, or its daemon is away",
            imex.is_failed.clone(),
        );
        own.register(
            "imex_restarts",
            "How often IMEX has come back in place of one that served a domain",
            imex.restarts.clone(),
        );
        own.register("imex_peers", "The other members of the node's IMEX domain", imex.peers.clone());
        imex.follow(ImexStatus::default(), false);

        let registry = registry.sub_registry_with_prefix("nvidia_dra");
        let (successes, in_flight, devices) =
            (Labelled::<Counter>::default(), Labelled::<Gauge>::default(), Labelled::<Gauge>::default());
        let seconds =
            Labelled::<Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(0.05, 2.0, 9)));
        registry.register("requests", "Claims prepared or unprepared", successes.clone());
        registry.register(
            "request_duration_seconds",
            "How long those took, with all waiting",
            seconds.clone(),
        );
        registry.register("requests_inflight", "Claims being prepared or unprepared", in_flight.clone());
        registry.register("prepared_devices", "Claims that are prepared on the node", devices.clone());
        let [prepare, unprepare] = ["prepare", "unprepare"].map(|name| {
            let (errors, own) = (Labelled::<Counter>::default(), labels(&[("operation", name)]));
            registry.register(
                format!("node_{name}_errors"),
                format!("Failures to {name} a claim"),
                errors.clone(),
            );
            Operation {
                successes: successes.get_or_create_owned(&own),
                seconds: seconds.get_or_create_owned(&own),
                in_flight: in_flight.get_or_create_owned(&own),
                errors: errors.get_or_create_owned(&labels(&[("error_type", &format!("{name}_devices"))])),
            }
        });
        let [channels, daemons] = ["channel", "daemon"]
            .map(|kind| devices.get_or_create_owned(&labels(&[("node", node), ("device_type", kind)])));
        Self { prepare, unprepare, prepare_seconds, imex, channels, daemons }
    }

    pub(crate) fn follow(&self, state: &NodeState) {
        let is_wanted = state.request().is_some_and(|request| matches!(request.desired, Desired::Run { .. }));
        self.imex.follow(state.imex_status(), is_wanted);
        let daemons = state.inherited.values().filter(|claim| claim.is_daemon).count();
        self.daemons.set(daemons as i64);
        self.channels.set((state.claim_count() - daemons) as i64);
    }
}

impl Operation {
    pub async fn measure<T, E>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        /// Kubelet may hang up, and the call is then dropped halfway.
        struct InFlight<'a>(&'a Gauge);
        impl Drop for InFlight<'_> {
            fn drop(&mut self) {
                self.0.dec();
            }
        }
        self.in_flight.inc();
        let (_in_flight, start) = (InFlight(&self.in_flight), Instant::now());
        let result = work.await;
        if result.is_ok() {
            self.successes.inc();
            self.seconds.observe(start.elapsed().as_secs_f64());
        } else {
            self.errors.inc();
        }
        result
    }
}
