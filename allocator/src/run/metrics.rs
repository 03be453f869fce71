//! The metric that NVIDIA's controller has, under its name.

use cliquet_service::probes::Registry;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::cluster::Cluster;

/// Only the leader reports, so that a sum over the replicas is right.
#[derive(Default)]
pub struct Metrics {
    domains: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl Metrics {
    /// Adds them to a registry.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "nvidia_dra_compute_domain_info",
            "ComputeDomains by status",
            metrics.domains.clone(),
        );
        metrics
    }

    /// For a replica that no longer leads.
    pub fn clear(&self) {
        self.domains.clear();
    }

    pub(super) fn follow(&self, cluster: &Cluster) {
        let (ready, not_ready) = cluster.domain_counts();
        for (status, count) in [("Ready", ready), ("NotReady", not_ready)] {
            self.domains.get_or_create(&[("status", status)]).set(count as i64);
        }
    }
}
