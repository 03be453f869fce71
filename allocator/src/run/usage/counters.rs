//! The meter as Prometheus counters.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Instant;

use cliquet_service::process::lock;
use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

use super::meter::Meter;

const GPU_TIME: &str =
    "GPU time by namespace and use: used by its Pods, closed to others while idle, or kept spare";
const WAITING: &str = "By namespace, the time that its groups have waited, summed over them";

/// The time, by a clock that is never set back.
pub(super) fn now() -> Timestamp {
    static START: LazyLock<(Timestamp, Instant)> = LazyLock::new(|| (Timestamp::now(), Instant::now()));
    START.0 + START.1.elapsed()
}

/// They have no series while this replica does not lead.
#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<Mutex<Option<Meter>>>);

impl Counters {
    pub fn clear(&self) {
        *self.meter() = None;
    }

    pub(super) fn meter(&self) -> MutexGuard<'_, Option<Meter>> {
        lock(&self.0)
    }
}

impl Collector for Counters {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let meter = self.meter();
        let shown = Vec::from_iter(meter.iter().flat_map(|it| it.shown(now())));
        let mut family =
            encoder.encode_descriptor("namespace_gpu_seconds", GPU_TIME, None, MetricType::Counter)?;
        for (namespace, totals) in &shown {
            for (kind, total) in ["used", "closed", "spare"].into_iter().zip(totals) {
                ConstCounter::new(*total)
                    .encode(family.encode_family(&[("namespace", *namespace), ("use", kind)])?)?;
            }
        }
        let mut family =
            encoder.encode_descriptor("namespace_wait_seconds", WAITING, None, MetricType::Counter)?;
        for (namespace, [.., waited]) in shown {
            ConstCounter::new(waited).encode(family.encode_family(&[("namespace", namespace)])?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use cliquet_service::probes::Registry;

    use super::*;

    #[test]
    fn a_thousand_namespaces_are_4000_series_and_a_sixth_of_a_config_map() {
        let names = || (0..1000).map(|number| format!("{number:063}"));
        let (rates, namespaces) = (
            names().map(|it| (it, [288; 4])).collect(),
            names().map(|it| (it, "0123456789".into())).collect(),
        );
        let year_ago = now() - Duration::from_secs(365 * 86_400);
        let mut meter = Meter::resume(Default::default(), year_ago, &rates, year_ago);
        meter.update(&rates, &namespaces, year_ago);
        assert!(serde_json::to_string(&meter.begin_storing(now())).unwrap().len() < 160_000);

        let (counters, mut registry) = (Counters::default(), Registry::default());
        registry.register_collector(Box::new(counters.clone()));
        let series = || {
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
            text.lines().filter(|line| !line.starts_with('#')).count()
        };
        *counters.meter() = Some(meter);
        assert_eq!(series(), 4000);
        counters.clear();
        assert_eq!(series(), 0);
    }
}
