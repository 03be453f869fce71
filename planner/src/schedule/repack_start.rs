//! Takes the moves that make room for a gang to their point of no return, all together.

use cliquet_api::resources::{MoveCause, MoveSpec};

use super::destination::Destination;
use super::move_cause::Urge;
use super::move_start::{is_guarded, reserve, reserving};
use super::queue::{Entry, Queue, Turns};
use super::{MoveStep, PlannedMove};

/// It returns the records to store for segments that are not in this plan. Those bring them into the next.
pub(super) fn start_repacking<'a>(queue: &mut Queue<'a>, all: &mut [Turns<'a>]) -> Vec<MoveSpec> {
    let (planned, snapshot) = (std::mem::take(&mut queue.repacking), queue.capacity.snapshot);
    let urge = |it: &PlannedMove<'a>| Urge {
        cause: MoveCause::Repack,
        from: it.from,
        due: None,
        ignores_budgets: false,
    };
    let spec = |it: &PlannedMove<'a>| reserving(&it.domain.meta.key, it.domain, urge(it), it.to, &it.nodes);
    let mut entries = Vec::from_iter(all.iter_mut().flat_map(|it| &mut it.entries).filter_map(|entry| {
        Some((planned.iter().find(|it| it.domain.meta.key == entry.decision.segment.key)?, entry))
    }));
    let has_other_fate = |(it, Entry { decision, .. }): &(&PlannedMove, &mut Entry)| {
        queue.preempted.contains(&it.domain.uid) || !matches!(decision.move_step, None | Some(MoveStep::End))
    };
    if entries.iter().any(has_other_fate) {
        return Vec::new();
    }
    let is_free = planned.iter().all(|it| {
        snapshot.move_of(&it.domain.meta.key).is_some_and(|record| record.spec == spec(it))
            && it.nodes.iter().all(|node| is_guarded(node, it.domain))
    });
    for (it, entry) in &mut entries {
        let place = Destination { clique: it.to, nodes: it.nodes.clone(), victims: Vec::new(), is_free };
        reserve(queue, entry, it.domain, urge(it), place);
    }
    let is_absent = |it: &&PlannedMove| entries.iter().all(|(other, _)| other.domain.uid != it.domain.uid);
    planned.iter().filter(is_absent).map(spec).collect()
}
