//! The order in which the Pods of a replica are split into segments.

use std::collections::BTreeMap;

use super::Role;

/// Ranks the Pods that are split together from 0 on, role after role, so that one without a channel leaves no gap.
pub(super) fn rank(roles: &mut [Role]) {
    let mut taken = BTreeMap::<_, u32>::new();
    for role in roles {
        let Some(intent) = role.intent().filter(|_| role.numbering.first_rank.is_none()) else { continue };
        let next = taken.entry((role.unit.clone(), intent.index, intent.segment_size)).or_default();
        role.numbering.first_rank = Some(*next);
        *next = next.saturating_add(role.numbering.ordinals);
    }
}
