//! The volumes that Pods to come will have.

use std::sync::Arc;

use crate::model::{Owner, OwnerRole, PodRequirements, VolumeClaim};

/// More Pods than this fit in no rack, and are not worth telling apart.
const MOST_TOLD_APART: usize = 256;

/// `count` Pods of a role that are like this one but for their volumes. `ordinals` are those that no Pod has.
pub(super) fn with_volumes(
    (owner, role): (&Owner, &OwnerRole),
    likely: PodRequirements,
    ordinals: impl Iterator<Item = u32>,
    count: usize,
) -> Vec<(Arc<PodRequirements>, usize)> {
    let mut likely = PodRequirements { volumes: role.requirements.volumes.clone(), ..likely };
    let named = |ordinal, it: &VolumeClaim| VolumeClaim {
        name: format!("{}-{}-{ordinal}", it.name, owner.id.name),
        ..it.clone()
    };
    let mut all = Vec::new();
    if !owner.volume_claims.is_empty() && count <= MOST_TOLD_APART {
        for ordinal in ordinals.take(count) {
            likely.volumes_to_come = owner.volume_claims.iter().map(|it| named(ordinal, it)).collect();
            all.push((Arc::new(likely.clone()), 1));
        }
        likely.volumes_to_come.clear();
    }
    all.extend((count > all.len()).then(|| (Arc::new(likely), count - all.len())));
    all
}
