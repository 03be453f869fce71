//! The order of a gang's segments, and of a segment's Pods.

use cliquet_api::domain::{first_rank_of, segment};

use super::Segment;
use crate::model::{Annotated, GangRecord, Key};
use crate::snapshot::Snapshot;

/// As their workloads have them. A stored order stays, so that a replacement is told the number of its forerunner.
pub(super) fn segment_order<'a>(
    snapshot: &'a Snapshot,
    record: Option<&GangRecord>,
    it: &Segment<'a>,
) -> impl Ord + use<'a> {
    let stored =
        record.and_then(|record| record.spec.segments.iter().position(|own| own.domain == it.key.name));
    let of_part = snapshot
        .parts_of(&it.key)
        .first()
        .map(|(owner, role, part)| (&owner.id, &role.unit, &part.replica, part.segment));
    // Those of a hand-written domain come in order.
    let place = of_part.or_else(|| {
        let Annotated { intent, position, .. } =
            it.pods.first().filter(|_| it.share.is_none())?.annotated.as_deref()?;
        Some((&position.workload, &position.unit, &position.replica, segment(intent, position).ok()?))
    });
    let place = place.map(|(workload, unit, replica, segment)| {
        let owner = snapshot.owner(&it.key.namespace, workload);
        let unit_number = owner.and_then(|owner| owner.roles.iter().position(|role| role.unit == *unit));
        // By length first, so that replica 10 follows 9.
        (workload, unit_number, unit, replica.len(), replica, segment)
    });
    (stored.unwrap_or(usize::MAX), place)
}

/// A Pod's number in its domain, from 0, if it has an ordinal.
pub(crate) fn rank_in_segment(
    snapshot: &Snapshot,
    domain: &Key,
    Annotated { intent, position, .. }: &Annotated,
) -> Option<u32> {
    // Where the segments of a hand-written domain begin does not show in a Pod.
    if domain.segment_name().is_some_and(|name| name.parse().is_ok_and(|number: u32| number > 0)) {
        return None;
    }
    if let Some(number) = segment(intent, position).ok()? {
        return position.rank?.checked_sub(first_rank_of(number, intent, position.extra_leaders));
    }
    let mut before = 0_u32;
    for (owner, role, part) in snapshot.parts_of(domain) {
        if (&owner.id, &role.unit, &role.name, &part.replica)
            == (&position.workload, &position.unit, &position.role, &position.replica)
        {
            return before
                .checked_add(role.numbering.rank_of(position.ordinal?)? - role.numbering.first_rank?);
        }
        before = before.saturating_add(role.numbering.ordinals);
    }
    position.rank
}
