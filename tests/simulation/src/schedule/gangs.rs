//! Gangs of several segments: making them, and what must hold for them.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::names::{annotation, label};
use cliquet_api::resources::{GangPhase, GangSpec, LedgerDomain};
use cliquet_api::workloads::Registry;
use cliquet_planner::model::Kind;
use cliquet_planner::writes::{Action, Purpose, Write};
use serde::Deserialize;
use serde_json::Value;

use super::Schedule;
use crate::build::Json;
use crate::world::key;

pub(super) fn owner_kind() -> Kind {
    Kind::Workload(Registry::default().get("apps", "StatefulSet").expect("it is built in"))
}

/// The gang of a domain or Pod, if that has several segments. Those are called as in `g1x7`.
pub(super) fn gang_of(name: &str) -> Option<&str> {
    name.split(['-', '/']).find(|part| part.starts_with('g') && part.contains('x'))
}

/// The gang of a domain, or the domain.
pub(super) fn group_of(domain: &str) -> &str {
    gang_of(domain).unwrap_or(domain)
}

pub(super) fn domain_of(pod: &Value) -> &str {
    let by_hand =
        pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"].text().trim_end_matches("-channel");
    pod["metadata"]["labels"][label::DOMAIN].as_str().unwrap_or(by_hand)
}

/// Which of a hand-written domain's segments a Pod was released in.
pub(super) fn segment_of(pod: &Value) -> &str {
    pod["metadata"]["annotations"][annotation::SEGMENT_NAME].text()
}

/// The domain in the name of a segment.
pub(super) fn domain_in(segment: &str) -> &str {
    segment.split_once('/').map_or(segment, |(domain, _)| domain)
}

impl Schedule {
    fn records(&self) -> impl Iterator<Item = GangSpec> {
        self.world.all(Kind::Gang).map(|it| GangSpec::deserialize(&it["spec"]).expect("the planner wrote it"))
    }

    /// For a write that a leader has just planned. One that has not seen the owner cannot know the whole gang.
    pub(super) fn check_gang_write(&self, write: &Write, leader: usize) {
        let Some((domain, gang)) = write.domain.as_ref().and_then(|it| Some((&it.name, gang_of(&it.name)?)))
        else {
            return;
        };
        if !self.leaders[leader].0.snapshot.has(owner_kind(), &key(owner_kind(), gang)) {
            return;
        }
        let has_been =
            |phase| self.phases.contains(&(domain_in(domain).to_owned(), phase == GangPhase::Committed));
        match (write.purpose, &write.action) {
            (Purpose::ReleasePod, _) => {
                assert!(
                    has_been(GangPhase::Committed),
                    "invariant 3: {} goes before all of its gang has room",
                    write.key.name
                )
            }
            (Purpose::EvictPod, Action::Evict(_)) => {
                assert!(
                    has_been(GangPhase::Reserving),
                    "invariant 12: {} is evicted for {gang}, which has no place",
                    write.key.name
                )
            }
            _ => {}
        }
    }

    /// For a write to a Gang that has just been stored. `before` is the version that it had.
    pub(super) fn check_stored_gang(&mut self, name: &str, before: &str) {
        let Some(spec) =
            self.world.get(Kind::Gang, name).and_then(|it| GangSpec::deserialize(&it["spec"]).ok())
        else {
            return;
        };
        let mut reserved = 0;
        for segment in
            spec.segments.iter().filter(|it| !it.nodes.is_empty() && spec.phase != GangPhase::Aborted)
        {
            self.phases.insert((domain_in(&segment.domain).to_owned(), spec.phase == GangPhase::Committed));
            let ledger = self.world.ledger(&segment.clique);
            let is_marked = |it: &&LedgerDomain| it.reserving.as_ref().is_some_and(|it| it.version == before);
            if let Some(entry) =
                ledger.domains.iter().filter(is_marked).find(|it| it.name == domain_in(&segment.domain))
                && spec.phase == GangPhase::Committed
            {
                // A Pod that an earlier commit has let go is past this one, whatever became of its node.
                let has_released = |node: &String| {
                    let mut own = self.world.all(Kind::Pod).filter(|pod| domain_of(pod) == entry.name);
                    own.any(|pod| pod["metadata"]["annotations"][annotation::NODE] == *node)
                };
                let holds =
                    |node: &String| entry.active().any(|member| member.node == *node) || has_released(node);
                assert!(
                    segment.nodes.iter().all(holds),
                    "invariant 3: {name} is committed, and {} has lost a node",
                    segment.domain
                );
                reserved += 1;
            }
        }
        assert!(
            spec.phase != GangPhase::Committed || reserved > 0,
            "invariant 3: {name} is committed with nothing reserved"
        );
    }

    /// The Pods of each gang of which none is on a node.
    pub(super) fn waiting_gangs(&self) -> BTreeMap<&str, Vec<&Value>> {
        let mut gangs = BTreeMap::<_, Vec<_>>::new();
        for (gang, pod) in self.world.all(Kind::Pod).filter_map(|pod| Some((gang_of(pod.name())?, pod))) {
            gangs.entry(gang).or_default().push(pod);
        }
        gangs.retain(|_, pods| {
            pods.iter().all(|pod| pod["metadata"]["annotations"][annotation::NODE].is_null())
        });
        gangs
    }

    pub(super) fn check_gangs_converged(&self) {
        let reserving = self.records().find(|it| it.phase == GangPhase::Reserving);
        assert_eq!(reserving, None, "invariant 11: a gang is still reserving");
        let held =
            self.ledgers.values().flat_map(|(_, ledger)| &ledger.domains).filter_map(|it| gang_of(&it.name));
        let held = BTreeSet::from_iter(held);
        let idle = self.waiting_gangs().into_keys().find(|gang| held.contains(gang));
        assert_eq!(idle, None, "invariant 11: a gang that waits as a whole holds nodes");
    }
}
