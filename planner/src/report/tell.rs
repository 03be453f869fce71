//! Gathers what the other stages came to.

use std::collections::HashMap;

use jiff::Timestamp;

use super::Event;
use super::memory::Memory;
use super::milestones::{Milestone, milestones};
use super::nodes::node_events;
use super::pods::{PodReport, barrier_events, reservation_events, restart_events, size_events};
use super::preemption::preemption_events;
use super::recovery::{follow_outage, keep_one_for_each_workload, spares_event, trouble_events};
use super::status::keep_status;
use super::trouble::word_trouble;
use crate::commit::Commit;
use crate::maintain::Upkeep;
use crate::model::{DomainUid, Kind};
use crate::schedule::Decision;
use crate::snapshot::Snapshot;
use crate::wait::WaitReason;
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
    // The worst news of a hand-written domain's segments is that of the domain, whose own turn comes last.
    let (of_domains, of_segments): (Vec<_>, Vec<_>) = commit
        .outcomes
        .iter()
        .zip(&upkeep.domains)
        .partition(|(it, _)| it.decision.segment.key.segment_name().is_none());
    let mut worst = HashMap::<&DomainUid, (&Decision, Option<WaitReason>)>::new();
    for (outcome, upkeep) in of_segments.into_iter().chain(of_domains) {
        let segment = outcome.decision.segment;
        let (mut notes, mut timers) = memory.domains.take(&segment.key, now);
        let writes = || outcome.writes.iter().chain(&upkeep.writes);
        notes.refusal.take_if(|(purpose, _)| !writes().any(|write| write.purpose == *purpose));

        let pods = PodReport::of(
            snapshot,
            outcome,
            notes.refusal.as_ref(),
            shared_wait,
            upkeep.request_news.as_deref(),
            &mut timers,
        );
        if pods.first_wait.is_some() {
            timers.include_in_next_plan();
        }
        report.events.extend(pods.events);
        if let Some(domain) = segment.domain {
            report.events.extend(size_events(outcome, domain));
            report.events.extend(preemption_events(outcome.decision, domain));
            report.events.extend(reservation_events(outcome, domain));
            report.events.extend(barrier_events(outcome, domain));
            report.events.extend(restart_events(segment, domain, now));

            report.milestones.extend(follow_outage(outcome.decision, &mut notes, now));
            let trouble = outcome.decision.trouble.as_ref().map(|it| word_trouble(segment, it));
            report.events.extend(trouble_events(
                snapshot,
                outcome.decision,
                domain,
                trouble.as_ref(),
                &mut notes,
            ));
            report.events.extend(outcome.decision.spares.as_ref().map(|it| spares_event(it, domain)));
            let mut news = (outcome.decision, upkeep.problem.clone().or(pods.first_wait));
            if let Some(earlier) = worst.remove(&domain.uid).filter(|it| gravity(it) > gravity(&news)) {
                news = earlier;
            }
            let mut is_formed = true;
            if segment.key.segment_name().is_some() {
                worst.insert(&domain.uid, news);
            } else {
                // Any other write would make the version that this one rests on outdated.
                let may_write = !writes().any(|write| write.kind == Kind::ComputeDomain);
                let (decision, wait) = (news.0, news.1.as_ref());
                let status = keep_status(snapshot, decision, domain, wait, may_write, &mut timers);
                report.status_writes.extend(status.write.map(|write| write.for_domain(&segment.key)));
                report.events.extend(
                    status.event.or(wait.map(|wait| Event::waiting(Kind::ComputeDomain, &domain.meta, wait))),
                );
                is_formed = status.is_formed;
            }
            report.milestones.extend(milestones(snapshot, outcome, is_formed, &mut notes, now));
        }
        if segment.exists() || writes().next().is_some() {
            memory.domains.put(&segment.key, notes, timers);
        }
    }
    memory.evictions.exchange(&mut report.events, now);
    keep_one_for_each_workload(&mut report.events);
    report.events.extend(node_events(&upkeep.nodes.seen, &upkeep.nodes.mislabelled));
    (report, memory)
}

fn gravity((decision, wait): &(&Decision, Option<WaitReason>)) -> impl Ord + use<> {
    (
        wait.is_some(),
        decision.trouble.is_some(),
        decision.shortfall.is_some(),
        decision.partial_gang.is_some(),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::commit::Outcome;
    use crate::fixtures::Cluster;
    use crate::maintain::DomainUpkeep;
    use crate::placement::{Extent, NoFit};
    use crate::schedule::Wait;

    /// What the only Pod of a group with this wait, and its domain, are told after so many seconds.
    fn told(wait: Wait, seconds: i64) -> Vec<String> {
        let mut cluster = Cluster::new(&[1]);
        cluster.group("g", 1, 4, json!({}));
        let segment = cluster.segment("g");
        let mut decision = cluster.decision(&segment, &[]);
        decision.choice.waits.push((vec![segment.pending[0].pod], wait));
        let commit = Commit { outcomes: vec![Outcome::new(&decision)], ..Commit::default() };
        let domains =
            vec![DomainUpkeep { key: &segment.key, writes: Vec::new(), problem: None, request_news: None }];
        let upkeep = Upkeep { domains, ..Upkeep::default() };
        let at = |memory, second| {
            report(&cluster.snapshot, &commit, &upkeep, memory, Timestamp::from_second(second).unwrap())
        };
        let events = at(at(Memory::default(), 0).1, seconds).0.events;
        events
            .iter()
            .filter(|it| it.is_warning)
            .map(|it| format!("{} {}: {}", it.key.name, it.reason, it.message))
            .collect()
    }

    #[test]
    fn a_pod_and_its_domain_are_told_the_same() {
        let why =
            NoFit::TooLarge { extent: Extent { pods: 3, nodes: 3, gpus: 4 }, offered: 2, is_spread: false };
        let words = "TooLarge: its 3 Pods need 3 nodes with 4 GPUs in one clique, but the largest offers 2; \
                 cliquet.dev/segment-size splits a workload into several domains";
        assert_eq!(told(Wait::NoFit { why, bar: None }, 0), [format!("g-0 {words}"), format!("g {words}")]);
    }

    #[test]
    fn a_wait_that_mostly_passes_is_told_only_if_it_lasts() {
        assert_eq!([0, 1].map(|seconds| told(Wait::Forerunner { node: "a1".into() }, seconds).len()), [0, 2]);
    }
}
