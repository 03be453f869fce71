//! The two halves of the stage: one before any decision, and one after them all.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::daemons::upgrade_daemons;
use super::domains::{keep_domain, wake_unblocked};
use super::ledgers::tidy_ledger;
use super::memory::Memory;
use super::node_notes::{note_failures, note_spares};
use super::nodes::{NodeUpkeep, keep_nodes, wanted_taints};
use super::nvidia::remove_leftovers;
use super::provisioning::{keep_request, request_news};
use crate::capacity::Drafts;
use crate::gang::by_domain;
use crate::health::Health;
use crate::model::{CliqueId, Key};
use crate::schedule::Schedule;
use crate::settings::Settings;
use crate::snapshot::{Changes, NodeId, Snapshot};
use crate::wait::WaitReason;
use crate::writes::Write;

/// The ledgers that decisions start from.
pub(crate) struct Tidied<'a> {
    pub drafts: Drafts<'a>,
    /// The idle nodes that those set aside, for their daemon to be replaced.
    pub upgrading: Vec<NodeId>,
    pub writes: Vec<Write>,
    /// The cliques whose daemons are replaced only once one of the new revision has become ready.
    pub postponed: BTreeSet<CliqueId>,
}

/// It comes first, so that a node that is free is free in this plan, and a queue cannot keep it from its upgrade.
pub(crate) fn tidy<'a>(
    snapshot: &'a Snapshot,
    settings: &Settings,
    changes: &Changes,
    mut postponed: BTreeSet<CliqueId>,
) -> Tidied<'a> {
    let mut cliques = changes.cliques.clone();
    if changes.has_daemons {
        cliques.append(&mut postponed);
    }
    let mut drafts = Drafts::default();
    let mut writes: Vec<_> =
        cliques.iter().filter_map(|it| tidy_ledger(snapshot, settings, it, &mut drafts)).collect();
    let mut rollout = upgrade_daemons(snapshot, &cliques, &changes.nodes, &mut drafts);
    writes.append(&mut rollout.writes);
    postponed.append(&mut rollout.postponed);
    Tidied { drafts, upgrading: rollout.set_aside, writes, postponed }
}

#[derive(Default)]
pub(crate) struct Upkeep<'a> {
    /// One for each decision, in their order.
    pub domains: Vec<DomainUpkeep<'a>>,
    pub nodes: NodeUpkeep<'a>,
    pub leftover_writes: Vec<Write>,
}

impl Upkeep<'_> {
    pub fn into_writes(self) -> Vec<Write> {
        let of_domains = self.domains.into_iter().flat_map(|DomainUpkeep { key, writes, .. }| {
            writes.into_iter().map(|write| write.for_domain(key))
        });
        of_domains.chain(self.leftover_writes).chain(self.nodes.writes).collect()
    }
}

pub(crate) struct DomainUpkeep<'a> {
    pub key: &'a Key,
    pub writes: Vec<Write>,
    /// Why it cannot have its template.
    pub problem: Option<WaitReason>,
    /// How far its gang has come in asking for nodes.
    pub request_news: Option<String>,
}

pub(crate) fn maintain<'a>(
    snapshot: &'a Snapshot,
    settings: &Settings,
    health: &Health,
    changes: &Changes,
    schedule: &Schedule<'a>,
    mut memory: Memory,
    now: Timestamp,
) -> (Upkeep<'a>, Memory) {
    let mut domains = Vec::new();
    let gangs = schedule.gangs.iter().map(|it| &schedule.decisions[it.decisions.clone()]);
    for (gang, decision) in gangs.flat_map(|gang| gang.iter().map(move |decision| (gang, decision))) {
        let segment = decision.segment;
        let (_, mut timers) = memory.domains.take(&segment.key, now);
        let mut writes = Vec::new();
        let problem = (segment.key.segment_name().is_none())
            .then(|| keep_domain(snapshot, settings.workloads, segment, &mut writes, &mut timers).err())
            .flatten();
        writes.extend(segment.placed.iter().filter_map(wake_unblocked));
        let class = settings.provisioning_class.as_deref();
        writes.extend(
            class.into_iter().flat_map(|class| keep_request(snapshot, class, gang, decision, &mut timers)),
        );
        let request_news = class.and_then(|_| request_news(snapshot, gang));
        let taints = wanted_taints(snapshot, decision, &mut timers);
        memory.domains.put(&segment.key, taints, timers);
        domains.push(DomainUpkeep { key: &segment.key, writes, problem, request_news });
    }
    for positions in by_domain(schedule.decisions.iter().map(|it| it.segment)) {
        let all = Vec::from_iter(positions.iter().map(|at| &schedule.decisions[*at]));
        domains[positions[0]].writes.extend(note_spares(snapshot, &all));
    }
    let names = changes.nodes.iter().chain(&memory.tainted);
    let mut nodes = keep_nodes(snapshot, names, memory.domains.notes(), &schedule.promises, now);
    nodes.writes.extend(note_failures(snapshot, settings, health, changes, now));
    memory.tainted = std::mem::take(&mut nodes.tainted);
    (Upkeep { domains, nodes, leftover_writes: remove_leftovers(snapshot, &changes.inherited) }, memory)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{Cluster, summary};
    use crate::gang::Gang;
    use crate::model::Kind;
    use crate::schedule::{GangDecision, Guard, Verdict};
    use crate::writes::Purpose;

    #[test]
    fn a_member_that_is_leaving_goes_only_on_its_own_token() {
        let mut cluster = Cluster::new(&[1]);
        let member = json!({"node": "a1", "slot": 0, "address": "a1", "direct": true, "leaving": "new"});
        let entry = json!({"uid": "g", "namespace": "team", "name": "g", "channel": 0, "slots": 18, "members": [member]});
        cluster.put(Kind::Clique, "a", json!({"spec": {"domains": [entry]}}));
        for (token, domains) in [("old", 1), ("new", 0)] {
            cluster.put(Kind::FabricNode, "a1", json!({"status": {"released": [token]}}));
            let changes = cluster.snapshot.take_changes();
            let tidied = tidy(&cluster.snapshot, &Settings::default(), &changes, BTreeSet::new());
            assert_eq!(tidied.drafts.get(&CliqueId::new("a")).unwrap().domains.len(), domains);
        }
    }

    #[test]
    fn a_guarded_node_is_tainted_only_if_its_pod_is_slow_to_come() {
        let mut cluster = Cluster::new(&[1]);
        cluster.group("g", 1, 4, json!({}));
        let segment = cluster.segment("g");
        let mut decision = cluster.decision(&segment, &[]);
        decision.guarded.insert(cluster.node("a1").id, Guard::Newcomer);
        let (gang, mut memory) = (Gang::default(), Memory::default());
        let gangs = vec![GangDecision { gang: &gang, decisions: 0..1, verdict: Verdict::NothingToStart }];
        let schedule = Schedule { gangs, decisions: vec![decision], ..Schedule::default() };
        for (milliseconds, is_tainted) in [(0, false), (249, false), (250, true)] {
            let (upkeep, now);
            now = Timestamp::from_millisecond(milliseconds).unwrap();
            (upkeep, memory) = maintain(
                &cluster.snapshot,
                &Settings::default(),
                &Health::default(),
                &Changes::default(),
                &schedule,
                memory,
                now,
            );
            assert_eq!(summary(&upkeep.into_writes()).contains(&(Purpose::TaintNode, "a1")), is_tainted);
        }
    }
}
