//! Our labels and our taint on nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_api::names::{DRAINED, label};
use cliquet_api::resources::SHARED_DOMAIN;
use jiff::Timestamp;

use super::labels::{corrected_clique_label, was_just_corrected};
use super::memory::{Taints, Timer};
use super::nvidia::has_nvidia_job_ended;
use crate::capacity::Promises;
use crate::model::{DomainUid, Node};
use crate::schedule::{Decision, Guard};
use crate::snapshot::{NodeInfo, Snapshot};
use crate::timers::Timers;
use crate::writes::{Write, nodes, pods};

/// Most nodes get their Pod sooner, and are spared two writes.
const TAINT_AFTER: Duration = Duration::from_millis(250);
/// For a node whose Pod is only a few writes away. Under load, the taint would delay those more than it guards.
const TAINT_RELEASE_AFTER: Duration = Duration::from_secs(5);
/// An admission policy may refuse every change to some Pod, and its node must be guarded all the same.
const TOLERATE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct NodeUpkeep<'a> {
    pub writes: Vec<Write>,
    /// All that were looked at.
    pub seen: Vec<&'a NodeInfo>,
    /// Those on which another writer has put a wrong clique label back. That gets an Event, and no fight.
    pub mislabelled: Vec<&'a NodeInfo>,
    /// Those that have the taint or should.
    pub(super) tainted: BTreeSet<String>,
}

pub(super) fn wanted_taints(snapshot: &Snapshot, decision: &Decision, timers: &mut Timers<Timer>) -> Taints {
    let Some(domain) = decision.segment.domain else {
        return Taints::new();
    };
    let guarded = decision.guarded.iter().map(|(id, guard)| (&snapshot.nodes[*id], *guard));
    let due = guarded.filter_map(|(node, guard)| {
        let delay = if guard == Guard::Release { TAINT_RELEASE_AFTER } else { TAINT_AFTER };
        let mut has_held = |time| timers.has_held(Timer::Guarding(node.name.clone()), time);
        let is_tainted = node.tainted_for() == Some(&domain.uid);
        let is_due = is_tainted || guard == Guard::Replacement || has_held(delay);
        is_due.then(|| {
            (node.name.clone(), (domain.uid.clone(), !is_tainted && has_held(delay + TOLERATE_WITHIN)))
        })
    });
    due.collect()
}

/// Corrects these nodes, and all that some domain wants tainted.
pub(super) fn keep_nodes<'a, 'n>(
    snapshot: &'a Snapshot,
    names: impl Iterator<Item = &'n String>,
    taints: impl Iterator<Item = &'n Taints>,
    promises: &Promises,
    now: Timestamp,
) -> NodeUpkeep<'a> {
    let mut wanted: BTreeMap<&String, Option<&(DomainUid, bool)>> = names.map(|name| (name, None)).collect();
    wanted.extend(taints.flatten().map(|(name, uid)| (name, Some(uid))));
    let mut upkeep = NodeUpkeep::default();
    for (name, wanted) in wanted {
        let Some((node, object)) = snapshot.nodes.get(name).and_then(|it| Some((it, it.object.as_ref()?)))
        else {
            continue;
        };
        // A gang further up the queue may have taken the node in this plan.
        let is_still_its = |uid: &&DomainUid| {
            node.is_shared() || promises.get(&node.id).is_none_or(|it| it.domain() == Some(uid))
        };
        let is_overdue = wanted.is_some_and(|(_, is_overdue)| *is_overdue);
        let wanted = wanted.map(|(uid, _)| uid).filter(is_still_its).map(|uid| &**uid);
        // A cordon does as much, and lets DaemonSets in, as an upgrade of the driver needs.
        let is_drained = node.is_draining && node.holders.is_empty() && !object.is_cordoned;
        let wanted = wanted.or(is_drained.then_some(DRAINED));
        let (actual, wanted) =
            (node.tainted_for(), wanted.filter(|_| !node.pods().any(|pod| pod.is_placed_by_kueue)));
        // A descheduler evicts a running Pod for a taint that it does not tolerate, so those come first.
        let mut exposed =
            node.pods().filter(|pod| wanted.is_some_and(|uid| pod.is_exposed_to_taint_of(uid))).peekable();
        let due = if exposed.peek().is_some() && !is_overdue {
            actual.filter(|_| actual == wanted)
        } else {
            wanted
        };
        upkeep.writes.extend(exposed.map(pods::tolerate_reservations));
        let correction = corrected_clique_label(node);
        if actual != due || (due.is_none() && object.kept_by_us.is_some()) {
            upkeep.writes.push(nodes::set_taint(object, due));
        } else if has_nvidia_job_ended(snapshot, node) {
            upkeep.writes.push(nodes::set_label(object, label::DOMAIN_UID, None));
        } else if let Some(clique) = correction.filter(|_| !was_just_corrected(object, now)) {
            upkeep.writes.push(nodes::set_clique_label(object, clique, now));
        } else {
            upkeep.mislabelled.extend(correction.map(|_| node));
            upkeep.writes.extend(keep_use_label(node, object));
        }
        upkeep.seen.push(node);
        upkeep.tainted.extend(actual.or(wanted).map(|_| name.clone()));
    }
    upkeep
}

fn keep_use_label(node: &NodeInfo, object: &Node) -> Option<Write> {
    // Waiting for IMEX to start keeps this write out of a new Pod's way.
    let is_serving = node.fabric.as_ref().is_some_and(|it| {
        !["", SHARED_DOMAIN].contains(&it.imex.domain.as_str())
            || !it.unlisted.is_empty()
            || !it.channels.is_empty()
    });
    match node.label(label::IN_USE) {
        None if is_serving => Some(nodes::set_label(object, label::IN_USE, Some("true"))),
        Some(_) if !is_serving && node.holders.is_empty() => {
            Some(nodes::set_label(object, label::IN_USE, None))
        }
        _ => None,
    }
}
