//! The domains that a workload is going to have, told before its Pods exist.

use std::iter::successors;

use serde_json::Value;

use crate::domain::{domain_name, first_rank_of, segment};
use crate::workloads::{Role, WorkloadKind};

/// The most that are read of one workload. Beyond it, segments count only once they have Pods.
pub const MAX_PARTS: usize = 4096;

/// The Pods of one role and replica that are in one domain.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// The domain's name.
    pub domain: String,
    /// As [`Position::replica`](crate::workloads::Position::replica).
    pub replica: String,
    /// The number of its segment, if the replica is split.
    pub segment: Option<u32>,
    /// How many of them should exist now.
    pub pods: u32,
}

/// Replica after replica. There may be billions, and there are none for Pods that come on demand.
pub fn parts<'a>(
    kind: &'a WorkloadKind,
    object: &'a Value,
    role: &'a Role,
) -> impl Iterator<Item = Part> + 'a {
    let intent = role.intent().filter(|_| !role.is_on_demand && role.pods > 0);
    let workload = kind.id(object["metadata"]["name"].as_str().unwrap_or_default());
    let replicas = (0..role.replicas).map_while(move |number| {
        let (intent, workload, replica) =
            (intent.clone()?, workload.clone(), kind.replica_name(object, role, number));
        let starting_at = move |first: u32| {
            let position = role.position(workload.clone(), replica.clone(), first);
            let segment = segment(&intent, &position).ok()?;
            let end = segment
                .map_or(u32::MAX, |it| first_rank_of(it.saturating_add(1), &intent, position.extra_leaders));
            let pods = end.saturating_sub(position.rank.unwrap_or(0)).min(role.pods - first);
            let domain = domain_name(&intent, &position).ok().filter(|_| pods > 0)?;
            Some((first + pods, Part { domain, replica: position.replica, segment, pods }))
        };
        // If one replica has no part, none has.
        Some(successors(Some(starting_at(0)?), move |(next, _)| starting_at(*next)))
    });
    replicas.flatten().map(|(_, part)| part)
}
