//! Gathers what the other stages came to.

use jiff::Timestamp;

use super::Event;
use super::memory::Memory;
use super::milestones::{Milestone, milestones};
use super::nodes::node_events;
use super::pods::{PodReport, barrier_events, restart_events, size_events};
use super::preemption::preemption_events;
use super::status::keep_status;
use crate::commit::Commit;
use crate::maintain::Upkeep;
use crate::model::Kind;
use crate::snapshot::Snapshot;
use crate::writes::Write;

#[derive(Default)]
pub(crate) struct Report {
    pub events: Vec<Event>,
    pub status_writes: Vec<Write>,
    pub milestones: Vec<Milestone>,
}

pub(crate) fn report(
    snapshot: &Snapshot,
    commit: &Commit,
    upkeep: &Upkeep,
    mut memory: Memory,
    now: Timestamp,
) -> (Report, Memory) {
    let mut report = Report::default();
    let shared_wait = memory.refusal.as_ref().map(|(_, wait)| wait).or(memory.backlog.as_ref());
    for (outcome, upkeep) in commit.outcomes.iter().zip(&upkeep.domains) {
        let segment = outcome.decision.segment;
        let (mut notes, mut timers) = memory.domains.take(&segment.key, now);
        let writes = || outcome.writes.iter().chain(&upkeep.writes);
        notes.refusal.take_if(|(purpose, _)| !writes().any(|write| write.purpose == *purpose));

        let pods = PodReport::of(snapshot, outcome, notes.refusal.as_ref(), shared_wait, &mut timers);
        if pods.first_wait.is_some() {
            timers.include_in_next_plan();
        }
        report.events.extend(pods.events);
        if let Some(domain) = segment.domain {
            report.events.extend(size_events(outcome, domain));
            report.events.extend(preemption_events(outcome.decision, domain));
            report.events.extend(barrier_events(outcome, domain));
            report.events.extend(restart_events(segment, domain, now));

            let wait = upkeep.problem.as_ref().or(pods.first_wait.as_ref());
            // Any other write would make the version that this one rests on outdated.
            let may_write = !writes().any(|write| write.kind == Kind::ComputeDomain);
            let status = keep_status(snapshot, segment, domain, wait, may_write, &mut timers);
            report.status_writes.extend(status.write.map(|write| write.for_domain(&segment.key)));
            report.events.extend(
                status.event.or(wait.map(|wait| Event::waiting(Kind::ComputeDomain, &domain.meta, wait))),
            );
            report.milestones.extend(milestones(snapshot, outcome, status.is_formed, &mut notes, now));
        }
        if segment.exists() || writes().next().is_some() {
            memory.domains.put(&segment.key, notes, timers);
        }
    }
    report.events.extend(node_events(&upkeep.nodes.seen, &upkeep.nodes.mislabelled));
    (report, memory)
}
