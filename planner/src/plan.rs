//! The stages, in order.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::capacity::Capacity;
use crate::commit::{commit, let_pass};
use crate::gang::assemble;
use crate::health::{Health, judge};
use crate::maintain::{maintain, tidy};
use crate::memory::Memory;
use crate::report::{Event, Forecast, Milestone, report, without_its_driver};
use crate::schedule::{Mode, schedule};
use crate::settings::Settings;
use crate::snapshot::{Changes, Snapshot};
use crate::writes::Write;

/// What to do next.
#[derive(Debug, Default)]
pub struct Plan {
    /// To be made in any order, or at once. Those of gangs are in queue order.
    pub writes: Vec<Write>,
    /// To be shown, in this order.
    pub events: Vec<Event>,
    /// For the metrics.
    pub milestones: Vec<Milestone>,
}

/// Plans for what has changed, for every gang that waits, and for the timers that are due.
pub fn plan(
    snapshot: &Snapshot,
    changes: &Changes,
    settings: &Settings,
    memory: Memory,
    now: Timestamp,
) -> (Plan, Memory) {
    // NVIDIA's controller would undo what our driver needs, and without it no Pod gets a template beside it.
    if !snapshot.has_its_driver() {
        let (writes, events) = (let_pass(snapshot), without_its_driver(snapshot, changes));
        return (Plan { writes, events, ..Plan::default() }, Memory::default());
    }
    let mut segments: BTreeSet<_> = memory
        .due(now)
        .chain(memory.schedule.watching(&changes.room))
        .chain(&changes.domains)
        .cloned()
        .collect();
    let may_be_split = changes.domains.iter().filter(|key| snapshot.domain(key).is_none_or(|it| !it.is_ours));
    segments.extend(may_be_split.flat_map(|key| memory.segments_of(key)).cloned());

    let health = judge(snapshot, settings, changes, memory.health, now);
    let tidied = tidy(snapshot, settings, changes, memory.postponed);
    let gangs = assemble(snapshot, settings, segments);
    let capacity = Capacity::new(snapshot, settings, &tidied.drafts, &tidied.upgrading);
    let (decided, schedule) = schedule(&gangs, capacity, &health, changes, memory.schedule, Mode::Live, now);
    let committed = commit(snapshot, settings, &decided, tidied.drafts.clone());
    let (upkeep, maintain) = maintain(snapshot, settings, &health, changes, &decided, memory.maintain, now);
    let (told, report) = report(snapshot, &committed, &upkeep, memory.report, now);

    let awaiting_taint = committed.awaiting_taint();
    let writes = [
        let_pass(snapshot),
        tidied.writes,
        committed.into_writes(),
        upkeep.into_writes(),
        told.status_writes,
    ];
    let plan = Plan {
        writes: writes.into_iter().flatten().collect(),
        events: told.events,
        milestones: told.milestones,
    };
    (plan, Memory { postponed: tidied.postponed, health, schedule, awaiting_taint, maintain, report })
}

/// What a new leader would decide for every domain, if it waited for no further Pods.
pub fn forecast(snapshot: &mut Snapshot, settings: &Settings, now: Timestamp) -> Vec<Forecast> {
    snapshot.touch_all();
    let (changes, snapshot) = (snapshot.take_changes(), &*snapshot);

    let health = judge(snapshot, settings, &changes, Health::default(), now);
    let tidied = tidy(snapshot, settings, &changes, BTreeSet::new());
    let gangs = assemble(snapshot, settings, changes.domains.iter().cloned());
    let capacity = Capacity::new(snapshot, settings, &tidied.drafts, &tidied.upgrading);
    let (decided, _) = schedule(&gangs, capacity, &health, &changes, Default::default(), Mode::Forecast, now);
    let of_gangs = decided
        .gangs
        .iter()
        .flat_map(|it| decided.decisions[it.decisions.clone()].iter().map(|own| Forecast::of(it.gang, own)));
    of_gangs.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{Cluster, summary};
    use crate::writes::Purpose::{DeallocateClaim, ReleasePod};

    #[test]
    fn of_two_allocations_that_land_on_one_place_only_one_leads_to_a_pin() {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}});
        let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
        for (gpus, spec) in [(4, json!({})), (1, apart)] {
            let mut cluster = Cluster::new(&[2]);
            cluster.group("g", 2, gpus, spec).choose("g").ledger("g", &["a1", "a2"]);
            cluster.claim("g", "g-0", Some("a1")).claim("g", "g-1", Some("a1"));
            let (changes, now) = (cluster.snapshot.take_changes(), Timestamp::UNIX_EPOCH);
            let (plan, _) = plan(&cluster.snapshot, &changes, &Settings::default(), Memory::default(), now);
            let of_pods =
                Vec::from_iter(summary(&plan.writes).into_iter().filter(|(_, name)| name.starts_with("g-")));
            assert_eq!(of_pods, [(ReleasePod, "g-0"), (DeallocateClaim, "g-1")], "{gpus}");
        }
    }
}
