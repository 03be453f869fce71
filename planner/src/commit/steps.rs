//! The order in which decisions reach the ledgers.

use std::collections::BTreeSet;

use cliquet_api::resources::LedgerDomain;

use super::barrier::keep_barrier;
use super::membership::Ledgers;
use super::record::{Clearance, discard, next_step};
use super::release::{recover, repair_claim, resume_tracking, send_to};
use super::{Outcome, ledger_status};
use crate::capacity::Drafts;
use crate::gang::{AnnotatedPod, Chooser, NodeAccess, by_domain};
use crate::model::{Domain, Key};
use crate::schedule::{Decision, GangDecision, MoveStep, PlacedDecision, Schedule};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::writes::{self, Write};

#[derive(Default)]
pub(crate) struct Commit<'a> {
    /// One for each decision, in their order.
    pub outcomes: Vec<Outcome<'a>>,
    /// Those that belong to no one decision.
    pub further_writes: Vec<Write>,
}

impl Commit<'_> {
    pub fn awaiting_taint(&self) -> BTreeSet<Key> {
        self.outcomes.iter().filter(|it| it.awaits_taint).map(|it| it.decision.segment.key.clone()).collect()
    }

    pub fn into_writes(self) -> Vec<Write> {
        let of_domains = self.outcomes.into_iter().flat_map(|Outcome { decision, writes, .. }| {
            writes.into_iter().map(|write| write.for_domain(&decision.segment.key))
        });
        of_domains.chain(self.further_writes).collect()
    }
}

pub(crate) fn commit<'a>(
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    Schedule { gangs, decisions, further_moves, .. }: &'a Schedule<'a>,
    drafts: Drafts<'a>,
) -> Commit<'a> {
    let mut ledgers = Ledgers { snapshot, settings, drafts };
    let mut outcomes: Vec<_> = decisions.iter().map(Outcome::new).collect();
    // Pods that are tied to a node have no other to go to, and so come before the whole queue.
    let mut by_name: Vec<_> = outcomes.iter_mut().collect();
    by_name.sort_by_key(|outcome| &outcome.decision.segment.key);
    for outcome in by_name {
        outcome.decision.segment.domain.inspect(|domain| follow_placed(&mut ledgers, outcome, domain));
    }
    let mut clearances = vec![Clearance::Release; outcomes.len()];
    for GangDecision { gang, decisions: own, verdict } in gangs {
        let (clearance, write) = next_step(snapshot, gang, &decisions[own.clone()], *verdict);
        own.clone()
            .filter(|at| decisions[*at].starts_with_others)
            .for_each(|at| clearances[at] = clearance.clone());
        // A refusal is told to the Pods of the domain that the write is for.
        let told = own.clone().find(|at| !decisions[*at].segment.pending.is_empty()).unwrap_or(own.start);
        outcomes[told]
            .writes
            .extend(write.into_iter().chain(gang.records.iter().skip(1).copied().map(discard)));
    }
    for (outcome, clearance) in outcomes.iter_mut().zip(&clearances) {
        let Decision { segment, evictions, move_step, .. } = outcome.decision;
        outcome.writes.extend(move_step.as_ref().and_then(|step| match step {
            MoveStep::Store(spec) => Some(writes::moves::store(segment.stored_move, spec)),
            MoveStep::End => segment.stored_move.map(writes::moves::end),
        }));
        outcome.writes.extend(evictions.iter().copied().map(writes::pods::evict));
        segment.domain.inspect(|domain| place_pending(&mut ledgers, outcome, domain, clearance));
    }
    for positions in by_domain(decisions.iter().map(|it| it.segment)) {
        settle_domain(&mut ledgers, &mut outcomes, &positions);
    }
    let ledger_writes = ledgers.drafts.all().filter_map(|(ledger, draft)| {
        let status = ledger_status(snapshot, settings, &ledger.clique, draft);
        // Writing a ledger is what gets its certificates signed.
        let is_unsigned = draft.imex_domains().iter().any(LedgerDomain::needs_signing);
        (ledger.is_outdated
            || ledger.spec != *draft
            || ledger.status.as_ref() != Some(&status)
            || is_unsigned)
            .then(|| writes::ledgers::update(ledger, draft, &status))
    });
    let moves = further_moves.iter().map(|spec| writes::moves::store(None, spec));
    Commit { further_writes: ledger_writes.chain(moves).collect(), outcomes }
}

/// What a ledger says of a domain holds for all its segments.
fn settle_domain<'a>(ledgers: &mut Ledgers<'a>, outcomes: &mut [Outcome<'a>], positions: &[usize]) {
    let all = Vec::from_iter(positions.iter().map(|at| outcomes[*at].decision));
    let of_others = Vec::from_iter(positions[1..].iter().flat_map(|at| outcomes[*at].nodes.iter().copied()));
    let first = &mut outcomes[positions[0]];
    first.nodes.extend(of_others);
    ledgers.give_up_unused_nodes(first, &all);
    if let Some(domain) = first.decision.segment.domain {
        ledgers.note_expected(first, &all, domain);
        keep_barrier(ledgers.snapshot, &mut ledgers.drafts, first, &all, domain);
    }
    let barrier = first.barrier.clone();
    positions[1..].iter().for_each(|at| outcomes[*at].barrier.clone_from(&barrier));
}

fn follow_placed<'a>(ledgers: &mut Ledgers<'a>, outcome: &mut Outcome<'a>, domain: &Domain) {
    let decision = outcome.decision;
    outcome
        .writes
        .extend(decision.segment.claim_repairs.iter().filter_map(|repair| repair_claim(domain, *repair)));
    for PlacedDecision { placed, access, recovery } in &decision.placed {
        let pod = placed.pod;
        match access {
            // If another domain was quicker in this plan, the next one sees that.
            NodeAccess::Joining { node, is_first } => {
                _ = ledgers.acquire(outcome, domain, &[(node, placed.is_direct)], *is_first)
            }
            NodeAccess::Held(node) if pod.is_live() && placed.chooser != Chooser::Scheduler => {
                let claim = ledgers.snapshot.direct_claim(pod);
                pod.annotated.iter().for_each(|annotated| {
                    send_to(ledgers.snapshot, outcome, domain, AnnotatedPod { pod, annotated, claim }, node)
                });
            }
            _ => {}
        }
        outcome.writes.extend(recovery.as_ref().and_then(|recovery| recover(pod, recovery)));
        outcome.writes.extend(resume_tracking(pod, &outcome.writes));
    }
}

fn place_pending<'a>(
    ledgers: &mut Ledgers<'a>,
    outcome: &mut Outcome<'a>,
    domain: &Domain,
    clearance: &Clearance,
) {
    let Decision { segment, choice, .. } = outcome.decision;
    let assigned = &choice.assigned;
    let first = match clearance {
        Clearance::Hold => None,
        Clearance::Enter(_) => assigned.first(),
        Clearance::Release => assigned.iter().find(|it| it.pod.is_some() || !choice.taken.is_empty()),
    };
    let Some(clique) = first.and_then(|it| it.node.clique.as_ref()) else { return };
    let nodes: Vec<_> = assigned.iter().map(|it| (it.node, it.is_direct)).collect();
    outcome.refusal = ledgers.acquire(outcome, domain, &nodes, !segment.is_rooted_in(domain, clique)).err();
    if outcome.refusal.is_some() {
        return;
    }
    let drafted = ledgers.drafts.get(clique).and_then(|draft| draft.domain(&domain.uid));
    let is_drafted =
        |name: &String| drafted.is_some_and(|entry| entry.active().any(|member| member.node == *name));
    outcome.nodes.extend(assigned.iter().filter(|it| is_drafted(&it.node.name)).map(|it| it.node.id));
    if let Clearance::Enter(attempt) = clearance {
        return ledgers.mark(domain, clique, attempt);
    }
    if !segment.is_placed {
        // No Pod takes a step until all have their room for certain.
        let has_claims = assigned.iter().all(|it| it.has_claim(ledgers.snapshot, domain));
        let has_nodes = assigned.iter().all(|it| it.node.is_held_by(&domain.uid));
        if !segment.has_recorded(clique) || !has_claims || !has_nodes {
            return;
        }
        outcome.first_placement = Some(clique);
    }
    for it in assigned.iter().filter(|it| it.node.is_held_by(&domain.uid)) {
        it.pod.inspect(|pod| send_to(ledgers.snapshot, outcome, domain, *pod, it.node));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{Cluster, summary};
    use crate::writes::Purpose::{self, *};

    /// For the decision that the group `g` goes to `a1` and `a2`, but for writes of the ledger's status alone.
    fn assert_writes(cluster: &Cluster, wanted: &[(Purpose, &str)]) {
        let (segment, settings) = (cluster.segment("g"), Settings::default());
        let schedule =
            Schedule { decisions: vec![cluster.decision(&segment, &["a1", "a2"])], ..Schedule::default() };
        let mut writes = commit(&cluster.snapshot, &settings, &schedule, Drafts::default()).into_writes();
        let stored =
            json!(cluster.snapshot.ledger(cluster.node("a1").clique.as_ref().unwrap()).unwrap().spec);
        writes.retain(
            |write| !matches!(&write.action, writes::Action::Merge(patch) if patch["spec"] == stored),
        );
        assert_eq!(summary(&writes), wanted);
    }

    #[test]
    fn each_step_waits_until_the_one_before_is_stored() {
        let mut cluster = Cluster::new(&[2]);
        assert_writes(cluster.group("g", 2, 4, json!({})), &[(RecordClique, "g")]);
        assert_writes(cluster.choose("g"), &[(UpdateLedger, "a")]);
        assert_writes(cluster.ledger("g", &["a1", "a2"]).claim("g", "g-0", None), &[]);
        assert_writes(cluster.claim("g", "g-1", None), &[(AllocateClaim, "g-0"), (AllocateClaim, "g-1")]);
        assert_writes(cluster.claim("g", "g-0", Some("a1")), &[(ReleasePod, "g-0"), (AllocateClaim, "g-1")]);
    }

    #[test]
    fn a_choice_made_on_an_older_ledger_is_recorded_again() {
        let mut cluster = Cluster::new(&[3]);
        assert_writes(
            cluster.group("g", 2, 4, json!({})).choose("g").ledger("other", &["a3"]),
            &[(RecordClique, "g")],
        );
    }
}
