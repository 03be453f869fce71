//! A Pod keeps the domain that it was admitted to, even where its workload's grouping now gives another.

use cliquet_api::domain::domain_name;
use cliquet_api::reason::Reason;
use cliquet_api::workloads::Position;

use crate::model::{Annotated, Key, Pod};
use crate::snapshot::Snapshot;
use crate::wait::WaitReason;

/// A replacement must not start beside such a Pod, nor without one that belongs with it.
pub(super) fn renumbered_sibling(
    snapshot: &Snapshot,
    pod: &Pod,
    annotated: &Annotated,
) -> Option<WaitReason> {
    let Annotated { intent, position, .. } = annotated;
    let (size, ordinal) =
        intent.segment_size.zip(position.ordinal).filter(|_| position.extra_leaders > 0 && pod.is_gated())?;
    // A Pod that counted the leader is in its own segment or the next.
    let next =
        domain_name(intent, &Position { ordinal: Some(ordinal.saturating_add(size)), ..position.clone() })
            .ok()?;
    let keys = [&annotated.domain, &next].map(|name| Key::new(&pod.meta.key.namespace, name));
    let mut others = keys.iter().flat_map(|key| snapshot.annotated_pods(key));
    let stray = others.find(|other| {
        let is_earlier = other.is_live() && !other.is_gated() && other.created < pod.created;
        let Some(its) = other.annotated.as_deref().filter(|_| is_earlier) else { return false };
        let is_astray =
            |name: String| name != its.domain && [&name, &its.domain].contains(&&annotated.domain);
        domain_name(&its.intent, &its.position).is_ok_and(is_astray)
    })?;
    let message = format!(
        "the Pod {} is in another segment than its subgroup, so this one would split its own",
        stray.meta.key.name
    );
    Some(WaitReason::new(Reason::Renumbered, message))
}
