//! The commit point of a gang of several segments. Compare-and-swap covers one ledger, and its record covers them all.

use std::collections::BTreeSet;

use cliquet_api::resources::{GangAttempt, GangPhase, GangSegment, GangSpec, LedgerDomain};

use crate::gang::{Gang, NodeAccess, Segment};
use crate::model::{GangRecord, Kind, Ledger};
use crate::schedule::{Decision, Verdict};
use crate::snapshot::{NodeInfo, Snapshot};
use crate::writes::gangs::{set_phase, store};
use crate::writes::{Purpose, Write, delete};

/// How far a segment's choice may be carried out.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Clearance {
    Hold,
    /// Its nodes may be entered in their ledger, marked with this attempt.
    Enter(GangAttempt),
    Release,
}

/// The next step for the segments that start together, and the write that leads to the one after.
pub(super) fn next_step(
    snapshot: &Snapshot,
    gang: &Gang,
    decisions: &[Decision],
    verdict: Verdict,
) -> (Clearance, Option<Write>) {
    let starters = || decisions.iter().filter(|it| it.starts_with_others);
    let (record, is_free) = (gang.record(), verdict == Verdict::PlaceFree);
    if !matches!(verdict, Verdict::PlaceFree | Verdict::PlaceComing) || starters().next().is_none() {
        return (
            Clearance::Hold,
            record
                .filter(|_| verdict != Verdict::Incomplete)
                .and_then(|it| wind_up(snapshot, gang, it, verdict)),
        );
    }
    let has_remnants = gang.segments.iter().any(|it| gang.is_remnant(it) && gang.lists(&it.key));
    let reserve = || (Clearance::Hold, Some(store(&gang.name(), record, &whole_choice(gang, decisions))));
    let Some(record) = record.filter(|_| {
        !has_remnants && starters().all(|it| gang.has_reserved(&it.segment.key, it.choice.nodes()))
    }) else {
        return reserve();
    };
    let has_claims = |it: &Decision| {
        it.segment
            .domain
            .is_some_and(|domain| it.choice.assigned.iter().all(|it| it.has_claim(snapshot, domain)))
    };
    let is_recorded =
        |(segment, node): (&Segment, Option<&NodeInfo>)| gang.has_reserved(&segment.key, node.into_iter());
    match record.spec.phase {
        _ if !is_free => (Clearance::Hold, None),
        GangPhase::Reserving if !on_their_way(decisions).all(is_recorded) => reserve(),
        GangPhase::Reserving => {
            let attempt = record.attempt();
            let is_in =
                |it| held_entry(snapshot, it).is_some_and(|entry| entry.reserving.as_ref() == Some(&attempt));
            let spec = || GangSpec { phase: GangPhase::Committed, ..whole_choice(gang, decisions) };
            let has_room = starters().all(is_in) && on_their_way(decisions).all(|(_, node)| node.is_some());
            let commit = has_room.then(|| store(&gang.name(), Some(record), &spec()));
            (Clearance::Enter(attempt), commit)
        }
        _ if !starters().all(|it| held_entry(snapshot, it).is_some()) => reserve(),
        _ => (if starters().all(has_claims) { Clearance::Release } else { Clearance::Hold }, None),
    }
}

/// For each gated Pod that has been given a node already: its segment, and that node if its domain still holds it.
///
/// A former leader may allocate a claim late, under an earlier commit. Such a segment only looks as if it had started.
fn on_their_way<'a, 'd>(
    decisions: &'d [Decision<'a>],
) -> impl Iterator<Item = (&'a Segment<'a>, Option<&'a NodeInfo>)> + use<'a, 'd> {
    decisions.iter().filter(|it| !it.starts_with_others).flat_map(|decision| {
        let gated = decision
            .placed
            .iter()
            .filter(|it| it.placed.is_ours_and_live() && it.placed.pod.awaits_release());
        gated.map(|it| {
            (decision.segment, if let NodeAccess::Held(node) = it.access { Some(node) } else { None })
        })
    })
}

/// A segment's entry, once its domain has chosen that clique and holds all the nodes that it is given.
fn held_entry<'a>(
    snapshot: &'a Snapshot,
    Decision { segment, choice, .. }: &Decision,
) -> Option<&'a LedgerDomain> {
    let (domain, clique) = (segment.domain?, choice.nodes().next()?.clique.as_ref()?);
    let holds_all = segment.has_recorded(clique) && choice.nodes().all(|node| node.is_held_by(&domain.uid));
    snapshot.ledger(clique)?.spec.domain(&domain.uid).filter(|_| holds_all)
}

fn whole_choice(gang: &Gang, decisions: &[Decision]) -> GangSpec {
    let segments = decisions.iter().filter(|it| !gang.is_remnant(it.segment)).map(
        |Decision { segment, choice, .. }| {
            let nodes = segment.own_nodes().chain(choice.nodes());
            GangSegment {
                domain: segment.key.name.clone(),
                clique: nodes.clone().find_map(|node| node.clique.as_deref()).unwrap_or_default().to_owned(),
                nodes: Vec::from_iter(BTreeSet::from_iter(nodes.map(|node| node.name.clone()))),
            }
        },
    );
    let namespace = gang.segments[0].key.namespace.clone();
    GangSpec { namespace, workload: gang.title(), phase: GangPhase::Reserving, segments: segments.collect() }
}

/// For a gang that is given no place. Its record stays for as long as a ledger lists any of it.
fn wind_up(snapshot: &Snapshot, gang: &Gang, record: &GangRecord, verdict: Verdict) -> Option<Write> {
    // A hand-written domain outlasts its gangs.
    let is_listed = gang.segments.iter().any(|it| match it.key.segment_name() {
        None => snapshot.ledgers_of(&it.key).next().is_some(),
        Some(_) => it.exists(),
    });
    match record.spec.phase {
        GangPhase::Reserving => Some(set_phase(record, GangPhase::Aborted)),
        GangPhase::Committed if verdict == Verdict::NoPlace && !gang.has_started() => {
            Some(set_phase(record, GangPhase::Aborted))
        }
        _ => (!is_listed).then(|| discard(record)),
    }
}

/// For one that is of no more use, as that of a gang which has merged into another.
pub(super) fn discard(record: &GangRecord) -> Write {
    delete(Purpose::DeleteGang, Kind::Gang, &record.meta)
}

/// Whether the attempt with which an entry is marked can no longer be committed, so that its nodes may be given up.
///
/// A record that we do not see may only be late. Creating it as aborted then fails, and otherwise settles the matter.
pub(super) fn has_ended(
    snapshot: &Snapshot,
    ledger: &Ledger,
    entry: &LedgerDomain,
    writes: &mut Vec<Write>,
) -> bool {
    let Some(GangAttempt { gang, version }) = &entry.reserving else { return true };
    let (version, record) = (version.parse().unwrap_or(u64::MAX), snapshot.gang_record(gang));
    // A version newer than the ledger's own came with a backup of another cluster, and binds no one.
    if version > ledger.meta.version && record.is_none_or(|it| it.meta.version != version) {
        return true;
    }
    let Some(record) = record else {
        let segments = vec![GangSegment { domain: entry.name.clone(), ..GangSegment::default() }];
        writes.push(store(
            gang,
            None,
            &GangSpec { namespace: entry.namespace.clone(), segments, ..GangSpec::default() },
        ));
        return false;
    };
    record.meta.version > version
}
