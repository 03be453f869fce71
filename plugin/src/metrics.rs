//! The metrics that NVIDIA's plugin has, under its names.

use cliquet_api::names::DRIVER;
use cliquet_service::probes::Registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::time::Instant;

use crate::state::NodeState;

pub(crate) struct Metrics {
    pub prepare: Operation,
    pub unprepare: Operation,
    channels: Gauge,
    daemons: Gauge,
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
    pub fn register(registry: &mut Registry, node: &str) -> Self {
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
        Self { prepare, unprepare, channels, daemons }
    }

    pub fn follow(&self, state: &NodeState) {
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
