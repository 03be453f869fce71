//! Tells a job's owner of a fault and its end, and measures how long it took.

use cliquet_api::reason::Reason;
use cliquet_api::resources::{MoveCause, MovePhase};
use cliquet_api::words::counted;
use jiff::Timestamp;

use super::memory::{Notes, Outage, OutageCause};
use super::milestones::Milestone;
use super::{Event, Topic};
use crate::model::{Domain, Key, Kind, Meta};
use crate::schedule::{Decision, Spares, Trouble};
use crate::snapshot::Snapshot;
use crate::wait::WaitReason;

/// An outage lasts from its first cause until all Pods run again.
pub(super) fn follow_outage(decision: &Decision, notes: &mut Notes, now: Timestamp) -> Vec<Milestone> {
    let (segment, last, cause) =
        (decision.segment, notes.outage.take(), decision.trouble.as_ref().and_then(cause_of));
    let since = |time| now.duration_since(time).unsigned_abs();
    let mut reached = Vec::from_iter(last.map(|it| Milestone::Incomplete(it.cause, since(it.counted_until))));
    let has_ended = segment.counted.is_empty() && segment.announced.is_empty();
    let runs = || decision.shortfall.is_none() && segment.counted.iter().all(|it| !it.pod.is_pending);
    match (cause, last) {
        (None, None) => {}
        (None, Some(_)) if has_ended => {}
        (None, Some(it)) if runs() => reached.push(Milestone::Recovered(since(it.began))),
        (cause, last) => {
            let (began, cause) = (last.map_or(now, |it| it.began), cause.unwrap_or(OutageCause::Restarting));
            notes.outage = Some(Outage { began, counted_until: now, cause });
        }
    }
    reached
}

fn cause_of(trouble: &Trouble) -> Option<OutageCause> {
    match trouble {
        Trouble::NodeFailed { .. } => Some(OutageCause::NodeFailed),
        Trouble::PodStranded { .. } => Some(OutageCause::PodStranded),
        Trouble::CliqueShort { .. } => Some(OutageCause::CliqueShort),
        Trouble::Draining { .. }
        | Trouble::Moving {
            cause: MoveCause::Drain | MoveCause::Repack, phase: MovePhase::Reserving, ..
        } => None,
        Trouble::Moving { .. } => Some(OutageCause::Moving),
    }
}

/// For its Pods on nodes, its domain and its workload. The Pods that wait are told with their wait.
pub(super) fn trouble_events(
    snapshot: &Snapshot,
    Decision { segment, .. }: &Decision,
    domain: &Domain,
    trouble: Option<&WaitReason>,
    notes: &mut Notes,
) -> Vec<Event> {
    let is_over = notes.is_warned && trouble.is_none() && notes.outage.is_none();
    notes.is_warned = trouble.is_some() || (notes.is_warned && !is_over);
    let (reason, message) = match trouble {
        Some(it) => (it.reason, it.message.as_str()),
        None if is_over => (Reason::Recovered, "no fault or drain concerns it any more"),
        None => return Vec::new(),
    };
    let tell = |kind, meta: &Meta, message: String| Event {
        is_warning: !is_over,
        ..Event::warning(kind, meta, Topic::Recovery, reason, message)
    };
    let pods = || segment.placed.iter().map(|it| it.pod);
    let workload = pods()
        .chain(segment.pending.iter().map(|it| it.pod))
        .find_map(|pod| snapshot.owner(&segment.key.namespace, pod.workload()?));
    let of_workload = workload.map(|owner| {
        let meta = Meta {
            key: Key::new(&segment.key.namespace, &owner.id.name),
            uid: owner.uid.clone(),
            ..Meta::default()
        };
        tell(Kind::Workload(owner.kind), &meta, format!("{}: {message}", domain.meta.key.name))
    });
    let told = pods().map(|pod| (Kind::Pod, &pod.meta)).chain([(Kind::ComputeDomain, &domain.meta)]);
    told.map(|(kind, meta)| tell(kind, meta, message.to_owned())).chain(of_workload).collect()
}

/// A workload has one Event for all its segments, and a warning says more than good news.
pub(super) fn keep_one_for_each_workload(events: &mut Vec<Event>) {
    let mut of_workloads = Vec::from_iter(events.extract_if(.., |it| matches!(it.kind, Kind::Workload(_))));
    of_workloads.sort_by(|one, other| (&one.uid, !one.is_warning).cmp(&(&other.uid, !other.is_warning)));
    of_workloads.dedup_by(|one, other| one.uid == other.uid);
    events.append(&mut of_workloads);
}

pub(super) fn spares_event(Spares { clique, wanted, nodes }: &Spares, domain: &Domain) -> Event {
    let is_warning = nodes.len() < *wanted;
    let reason = if is_warning { Reason::SparesShort } else { Reason::Recovered };
    let message = format!("its gang has {} of {} in clique {clique}", nodes.len(), counted(*wanted, "spare"));
    Event { is_warning, ..Event::warning(Kind::ComputeDomain, &domain.meta, Topic::Spares, reason, message) }
}
