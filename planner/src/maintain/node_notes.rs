//! What a new leader must know of a node: whose spare it is, and that it has failed lately.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::health::Health;
use crate::model::Spare;
use crate::schedule::Decision;
use crate::settings::Settings;
use crate::snapshot::{Changes, Snapshot};
use crate::writes::{Write, nodes};

const RENEW_AFTER: Duration = Duration::from_secs(24 * 3600);

/// For the decisions on all segments of one domain.
pub(super) fn note_spares(snapshot: &Snapshot, decisions: &[&Decision]) -> Vec<Write> {
    let Some(domain) = decisions[0].segment.domain else { return Vec::new() };
    let mut wanted = BTreeMap::new();
    for decision in decisions {
        let spare = || Spare { domain: domain.uid.clone(), priority: decision.priority };
        wanted
            .extend(decision.spares.iter().flat_map(|it| &it.nodes).map(|node| (node.id, (*node, spare()))));
    }
    let new = wanted.values().filter(|(node, spare)| node.spare.as_ref() != Some(spare));
    let new = new.map(|(node, spare)| (*node, Some(spare)));
    let old = snapshot.spares_of(&domain.uid).filter(|node| !wanted.contains_key(&node.id));
    let all = new.chain(old.map(|node| (node, None)));
    all.filter_map(|(node, spare)| Some(nodes::set_spare(node.object.as_ref()?, spare))).collect()
}

/// The review of everything brings each node by, so that an old note goes.
pub(super) fn note_failures(
    snapshot: &Snapshot,
    settings: &Settings,
    health: &Health,
    changes: &Changes,
    now: Timestamp,
) -> Vec<Write> {
    let out = BTreeSet::from_iter(health.out());
    let names = out.iter().copied().chain(changes.nodes.iter().filter(|name| !out.contains(name)));
    let writes = names.filter_map(|name| {
        let node = snapshot.nodes.get(name)?;
        let (object, is_out) = (node.object.as_ref()?, out.contains(name) && !node.may_be_in_maintenance());
        match object.failed_at {
            _ if node.spare.as_ref().is_some_and(|it| snapshot.domain_by_uid(&it.domain).is_none()) => {
                Some(nodes::set_spare(object, None))
            }
            last if is_out => {
                last.is_none_or(|it| it <= now - RENEW_AFTER).then(|| nodes::set_failed_at(object, Some(now)))
            }
            Some(last) if last <= now - settings.failure_memory => Some(nodes::set_failed_at(object, None)),
            _ => None,
        }
    });
    writes.collect()
}
