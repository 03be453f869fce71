//! One verdict on each node: whether it has failed for long enough to be out, and whether that can be believed.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::settings::Settings;
use crate::snapshot::{Changes, NodeInfo, Snapshot};

/// In the smallest cluster too, so many nodes may fail for real.
const ALWAYS_BELIEVED: usize = 2;

/// It is also the stage's memory. A new leader has none, and so waits afresh.
#[derive(Debug, Default)]
pub(crate) struct Health {
    /// For each node that has failed, when it is out.
    out_at: BTreeMap<String, Timestamp>,
    /// Whether so many have that the fault is more likely the control plane's.
    pub is_widespread: bool,
    now: Timestamp,
}

pub(crate) fn judge(
    snapshot: &Snapshot,
    settings: &Settings,
    changes: &Changes,
    last: Health,
    now: Timestamp,
) -> Health {
    let (mut out_at, afresh) = (last.out_at, now + settings.node_patience);
    for name in &changes.nodes {
        match snapshot.nodes.get(name).and_then(NodeInfo::fault) {
            Some(_) => _ = out_at.entry(name.clone()).or_insert(afresh),
            None => _ = out_at.remove(name),
        }
    }
    let nodes = || snapshot.nodes.cliques.values().map(Vec::len).sum::<usize>();
    let is_past_share = |failed: usize| {
        failed > ALWAYS_BELIEVED && failed * 100 > nodes() * usize::from(settings.max_failed_percent)
    };
    let unplanned =
        out_at.keys().filter_map(|name| snapshot.nodes.get(name)).filter(|it| !it.may_be_in_maintenance());
    let is_widespread = is_past_share(out_at.len()) && is_past_share(unplanned.count());
    // After an outage nodes come back one by one, and the last are no worse than the first.
    if last.is_widespread && !is_widespread {
        out_at.values_mut().for_each(|time| *time = afresh);
    }
    Health { out_at, is_widespread, now }
}

impl Health {
    pub fn out_at(&self, node: &NodeInfo) -> Option<Timestamp> {
        self.out_at.get(&node.name).copied()
    }

    pub fn failed_count(&self) -> usize {
        self.out_at.len()
    }

    /// The names of the nodes that are out.
    pub fn out(&self) -> impl Iterator<Item = &String> {
        self.believed().filter(|(_, time)| **time <= self.now).map(|(name, _)| name)
    }

    /// When the next is.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.believed().map(|(_, time)| *time).filter(|time| *time > self.now).min()
    }

    fn believed(&self) -> impl Iterator<Item = (&String, &Timestamp)> {
        self.out_at.iter().take_while(|_| !self.is_widespread)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::Cluster;
    use crate::model::Kind;

    #[test]
    fn a_node_is_out_after_an_unbroken_patience_that_no_outage_counts_towards() {
        let (mut cluster, mut health) = (Cluster::new(&[4]), Health::default());
        for (second, node, is_ready, out) in [
            (0, "a1", false, 0),
            (100, "a1", true, 0),
            (110, "a1", false, 0),
            (229, "a2", false, 0),
            (230, "a4", true, 1),
            (231, "a3", false, 0),
            (900, "a3", true, 0),
            (1020, "a3", true, 2),
        ] {
            let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }});
            cluster.put(Kind::Node, node, json!({"status": {"conditions": [ready]}}));
            let (changes, now) = (cluster.snapshot.take_changes(), Timestamp::from_second(second).unwrap());
            health = judge(&cluster.snapshot, &Settings::default(), &changes, health, now);
            assert_eq!(health.out().count(), out, "at {second}");
        }
    }
}
