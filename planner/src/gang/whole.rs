use std::cmp::Reverse;
use std::time::Duration;

use cliquet_api::domain::{short_hash, with_suffix};
use cliquet_api::resources::GangPhase;
use cliquet_api::workloads::WorkloadId;
use jiff::Timestamp;

use super::{AnnotatedPod, Segment};
use crate::model::{GangRecord, Key};
use crate::snapshot::{NodeInfo, Snapshot};

/// The segments that start together or not at all. Often there is just one.
#[derive(Default)]
pub(crate) struct Gang<'a> {
    /// In the order of their numbers, and never empty.
    pub segments: Vec<Segment<'a>>,
    /// The first is its own. Further ones are of gangs that have merged into it.
    pub records: Vec<&'a GangRecord>,
    pub workload: Option<&'a WorkloadId>,
    /// Whether its segments take their turn together. They do not where Kueue chooses their nodes, or once some of its Pods have finished.
    pub starts_whole: bool,
    /// Whether it may have further segments that no owner announces.
    pub is_open_ended: bool,
    /// The node label of which all its nodes share one value.
    pub within: Option<&'a str>,
    /// Whether it wants no other gang in its racks.
    pub is_exclusive: bool,
    /// How many further nodes it keeps in each of its racks.
    pub spares: usize,
}

impl<'a> Gang<'a> {
    pub fn pending(&self) -> impl Iterator<Item = &AnnotatedPod<'a>> + Clone {
        self.segments.iter().flat_map(|segment| &segment.pending)
    }

    pub fn record(&self) -> Option<&'a GangRecord> {
        self.records.first().copied()
    }

    pub fn phase(&self) -> Option<GangPhase> {
        self.record().map(|record| record.spec.phase)
    }

    /// Whether a segment is a remnant of an earlier run: it is to have no Pods, and nothing of the gang runs that counts on its number.
    pub fn is_remnant(&self, segment: &Segment) -> bool {
        segment.counted.is_empty() && segment.announced.is_empty() && !self.has_started()
    }

    /// Whether Kueue counts the nodes that it leaves empty as its own, and would take a taint there for their failure.
    pub fn has_kueue_topology(&self) -> bool {
        let mut pods = self
            .segments
            .iter()
            .flat_map(|it| it.counted.iter().map(|it| it.pod).chain(it.placed.iter().map(|it| it.pod)));
        pods.any(|pod| pod.has_kueue_topology)
    }

    /// Whether its record lists a domain.
    pub fn lists(&self, domain: &Key) -> bool {
        self.record().is_some_and(|record| record.lists(domain))
    }

    /// How many segments its Pods are told that it has.
    pub fn segment_count(&self) -> usize {
        self.segments
            .iter()
            .filter(|it| !it.counted.is_empty() || !it.announced.is_empty() || self.lists(&it.key))
            .count()
    }

    /// Whether its record gives a segment all these nodes.
    pub fn has_reserved<'n>(&self, domain: &Key, mut nodes: impl Iterator<Item = &'n NodeInfo>) -> bool {
        let place = self.record().and_then(|record| record.place_of(domain));
        place.is_some_and(|place| {
            nodes
                .all(|node| place.nodes.contains(&node.name) && node.clique.as_deref() == Some(&place.clique))
        })
    }

    /// What its record is called, or is going to be.
    pub fn name(&self) -> String {
        let first = &self.segments[0].key;
        self.record().map(|record| record.meta.key.name.clone()).unwrap_or_else(|| {
            let readable =
                format!("{}-{}", first.namespace, self.workload.map_or(&first.name, |it| &it.name));
            with_suffix(&readable, &short_hash([&*first.namespace, &first.name]))
        })
    }

    /// Its workload's kind and name.
    pub fn title(&self) -> String {
        self.workload.map(|it| format!("{} {}", it.kind, it.name)).unwrap_or_default()
    }

    /// Whether any of its segments has a Pod on a node.
    pub fn has_started(&self) -> bool {
        self.segments.iter().any(|segment| segment.is_placed)
    }

    /// The lowest among its pending Pods, so that none gets ahead on a sibling's priority.
    pub fn priority(&self) -> Option<i32> {
        self.pending().map(|it| it.pod.priority).min()
    }

    /// The lowest among all its Pods.
    pub fn running_priority(&self) -> Option<i32> {
        self.segments.iter().flat_map(|it| &it.counted).map(|it| it.pod.priority).min()
    }

    pub fn pending_since(&self) -> Option<Timestamp> {
        self.segments.iter().filter_map(Segment::pending_since).min()
    }

    /// How long its waiting Pods should run, if all say so.
    pub fn duration(&self, snapshot: &Snapshot) -> Option<Duration> {
        self.pending().try_fold(None, |longest, it| Some(longest.max(Some(snapshot.duration_of(it.pod)?))))?
    }

    /// Priority, then gangs that run or are restarting, then age. `restart` is the priority at which it ran until just now.
    pub fn queue_position(&self, restart: Option<i32>) -> impl Ord + use<> {
        let is_running =
            self.has_started() || restart.is_some() || self.phase() == Some(GangPhase::Committed);
        // Creation times are whole seconds, and versions rise with time.
        let arrival = self.pending().map(|it| it.pod.meta.version).min();
        (Reverse(self.priority().or(restart)), !is_running, self.pending_since(), arrival)
    }
}
