//! The webhook's metrics.

use std::fmt;
use std::sync::{Arc, LazyLock};

use cliquet_certs::ServingCertificate;
use cliquet_service::probes::Registry;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::hook::Hook;

type Labels = [(&'static str, &'static str); 2];

static ADMISSIONS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Changed,
    Unchanged,
    Refused,
    Malformed,
}

pub(crate) fn admissions(hook: Hook, outcome: Outcome) -> Counter {
    let hook = ["mutate", "prefer", "check", "place"][hook as usize];
    let outcome = ["changed", "unchanged", "refused", "malformed"][outcome as usize];
    ADMISSIONS.get_or_create_owned(&[("hook", hook), ("outcome", outcome)])
}

#[derive(Debug)]
struct Expiry(Arc<ServingCertificate>);

impl EncodeMetric for Expiry {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        encoder.encode_gauge(&self.0.expiry().map_or(0, |time| time.unix_timestamp()))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

/// All of them.
pub fn registry(certificate: Arc<ServingCertificate>) -> Registry {
    // A series that first appears at 1 shows no increase.
    for hook in [Hook::Mutate, Hook::Prefer, Hook::Check, Hook::Place] {
        let outcomes = [Outcome::Changed, Outcome::Unchanged, Outcome::Refused, Outcome::Malformed];
        outcomes.into_iter().for_each(|outcome| drop(admissions(hook, outcome)));
    }
    let mut registry = Registry::with_prefix("cliquet");
    registry.register("admissions", "Reviews that were answered", ADMISSIONS.clone());
    registry.register(
        "certificate_expiry_timestamp_seconds",
        "When the serving certificate expires, or 0 without one",
        Expiry(certificate),
    );
    registry
}
