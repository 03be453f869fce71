//! The allocator's metrics: the one of NVIDIA's controller under its name, and our own.

use std::sync::atomic::AtomicU64;

use cliquet_service::probes::Registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use strum::VariantArray;

use super::usage::Counters;
use cliquet_planner::report::overview::{NodeUse, NodeView, Overview};
use cliquet_planner::report::{Milestone, OutageCause};

type GaugeBy = Family<[(&'static str, &'static str); 1], Gauge>;

/// A replica that does not lead reports zeros or nothing, so that a sum over the replicas is right.
pub struct Metrics {
    domains: GaugeBy,
    is_leader: Gauge,
    nodes: GaugeBy,
    gpus: GaugeBy,
    largest_group: GaugeBy,
    queue_length: Gauge,
    queue_oldest: Gauge,
    queue_wait: Histogram,
    formation: Histogram,
    recovery: Histogram,
    incomplete: Family<[(&'static str, &'static str); 1], Counter<f64, AtomicU64>>,
    pub(super) usage: Counters,
}

impl Default for Metrics {
    fn default() -> Self {
        let (domains, is_leader, nodes, gpus, largest_group, queue_length, queue_oldest) = Default::default();
        let queue_wait = Histogram::new(exponential_buckets(0.1, 4.0, 12));
        let formation = Histogram::new(exponential_buckets(0.1, 2.0, 12));
        Self {
            domains,
            is_leader,
            nodes,
            gpus,
            largest_group,
            queue_length,
            queue_oldest,
            queue_wait,
            formation,
            recovery: Histogram::new(exponential_buckets(1.0, 3.0, 12)),
            incomplete: Family::default(),
            usage: Counters::default(),
        }
    }
}

impl Metrics {
    /// Adds them to a registry.
    pub fn register(registry: &mut Registry) -> Self {
        let it = Self::default();
        registry.register("nvidia_dra_compute_domain_info", "ComputeDomains by status", it.domains.clone());
        let own = registry.sub_registry_with_prefix("cliquet");
        own.register(
            "allocator_leader",
            "1 on the replica that leads and has read the cluster",
            it.is_leader.clone(),
        );
        own.register("nodes", "The nodes in cliques, as kubectl cliquet status shows them", it.nodes.clone());
        own.register(
            "gpus",
            "Their GPUs. Stranded ones are idle on a node that a domain has to itself",
            it.gpus.clone(),
        );
        own.register(
            "largest_group",
            "The largest group that fits now, in whole nodes and in GPUs",
            it.largest_group.clone(),
        );
        own.register("queue_groups", "Groups with Pods that wait for a node", it.queue_length.clone());
        own.register(
            "queue_oldest_timestamp_seconds",
            "When the oldest of those Pods was created, or 0",
            it.queue_oldest.clone(),
        );
        own.register(
            "queue_wait_seconds",
            "From a group's first Pod until it has its nodes",
            it.queue_wait.clone(),
        );
        own.register(
            "domain_formation_seconds",
            "From a domain's first node until all are connected",
            it.formation.clone(),
        );
        own.register(
            "recovery_seconds",
            "From a fault or a move until all of a segment's Pods run again",
            it.recovery.clone(),
        );
        own.register(
            "incomplete_seconds",
            "The same time, summed over segments as it passes",
            it.incomplete.clone(),
        );
        OutageCause::VARIANTS
            .iter()
            .for_each(|cause| it.observe(Milestone::Incomplete(*cause, Default::default())));
        it
    }

    /// The series that name namespaces, which are kept apart from those that anyone may read.
    pub fn meter(&self) -> Registry {
        let mut registry = Registry::with_prefix("cliquet");
        registry.register_collector(Box::new(self.usage.clone()));
        registry
    }

    /// For a replica that no longer leads.
    pub fn clear(&self) {
        self.usage.clear();
        [&self.domains, &self.nodes, &self.gpus, &self.largest_group]
            .iter()
            .for_each(|family| family.clear());
        [&self.is_leader, &self.queue_length, &self.queue_oldest].iter().for_each(|gauge| _ = gauge.set(0));
    }

    pub(super) fn observe(&self, milestone: Milestone) {
        match milestone {
            Milestone::Placed(time) => self.queue_wait.observe(time.as_secs_f64()),
            Milestone::Formed(time) => self.formation.observe(time.as_secs_f64()),
            Milestone::Recovered(time) => self.recovery.observe(time.as_secs_f64()),
            Milestone::Incomplete(cause, time) => {
                _ = self.incomplete.get_or_create(&[("cause", cause.into())]).inc_by(time.as_secs_f64())
            }
        }
    }

    /// Brings the gauges up to date. The numbers are those of the ComputeDomains.
    pub fn show(&self, overview: &Overview, (ready, not_ready): (usize, usize)) {
        let set = |family: &GaugeBy, label, values: &[(&'static str, i64)]| {
            values.iter().for_each(|(name, value)| _ = family.get_or_create(&[(label, *name)]).set(*value));
        };
        self.is_leader.set(1);
        set(&self.domains, "status", &[("Ready", ready as i64), ("NotReady", not_ready as i64)]);

        let sum = |of: &dyn Fn(&NodeView) -> i64| overview.nodes().map(of).sum::<i64>();
        let states = [
            ("free", NodeUse::Free),
            ("domain", NodeUse::Domain),
            ("reserved", NodeUse::Reserved),
            ("busy", NodeUse::Busy),
            ("sick", NodeUse::Sick),
        ];
        set(&self.nodes, "state", &states.map(|(name, state)| (name, sum(&|it| (it.state == state).into()))));
        let [sick, reserved] = [NodeUse::Sick, NodeUse::Reserved]
            .map(|state| sum(&|it| if it.state == state { it.gpus - it.free_gpus } else { 0 }));
        let (free, stranded) = (sum(&|it| it.free_gpus), sum(&|it| it.stranded_gpus));
        let used = sum(&|it| it.gpus) - free - stranded - sick - reserved;
        let gpus =
            [("free", free), ("used", used), ("stranded", stranded), ("reserved", reserved), ("sick", sick)];
        set(&self.gpus, "state", &gpus);

        let room = &overview.largest_group;
        set(&self.largest_group, "unit", &[("nodes", room.nodes as i64), ("gpus", overview.most_gpus.gpus)]);
        self.queue_length.set(overview.queue.len() as i64);
        self.queue_oldest.set(overview.queue.iter().map(|it| it.since.as_second()).min().unwrap_or(0));
    }
}
