//! The states of the cluster that a question about room can be asked of.

use std::collections::HashSet;

use cliquet_api::resources::LedgerDomain;

use crate::model::Pod;
use crate::snapshot::{NodeInfo, Snapshot};

/// Pods and domains that are taken to be gone.
#[derive(Default)]
pub(crate) struct Gone<'a> {
    pub pod_uids: HashSet<&'a str>,
    pub domains: HashSet<&'a str>,
}

#[derive(Clone, Copy)]
pub(crate) enum When<'v> {
    Now,
    /// Once the terminating Pods and these are gone.
    After(&'v Gone<'v>),
    /// Once every Pod that could ever end has.
    Emptied,
    /// Emptied, and with every node back in service.
    Ideally,
}

impl When<'_> {
    pub fn keeps(self, pod: &Pod) -> bool {
        match self {
            Self::Now => true,
            Self::After(gone) => pod.is_live() && !gone.pod_uids.contains(pod.meta.uid.as_str()),
            Self::Emptied | Self::Ideally => pod.belongs_to_node(),
        }
    }

    /// Whether a domain is still there, unless it leaves by itself.
    pub fn keeps_domain(self, uid: &str) -> bool {
        match self {
            Self::Now => true,
            Self::After(gone) => !gone.domains.contains(uid),
            Self::Emptied | Self::Ideally => false,
        }
    }

    pub fn keeps_all_pods_of(self, node: &NodeInfo) -> bool {
        match self {
            Self::Now => true,
            Self::After(gone) => gone.pod_uids.is_empty() && !node.has_terminating,
            Self::Emptied | Self::Ideally => node.pods.is_empty(),
        }
    }

    pub fn is_now(self) -> bool {
        matches!(self, Self::Now)
    }
}

/// Whether each of a domain's nodes in a clique is up, and is letting go or has only terminating Pods of it.
///
/// One that is unsettled, and so leaves by itself or gives way, may have no Pod there at all.
pub(crate) fn is_ending(snapshot: &Snapshot, entry: &LedgerDomain, is_unsettled: bool) -> bool {
    entry.members.iter().all(|member| {
        let mut pods = pods_of_entry(snapshot, entry, &member.node).peekable();
        let is_emptying = (is_unsettled || pods.peek().is_some()) && pods.all(|pod| !pod.is_live());
        (member.leaving.is_some() || is_emptying)
            && snapshot.nodes.get(&member.node).is_some_and(NodeInfo::is_up)
    })
}

/// A domain's Pods on one node.
pub(crate) fn pods_of_entry<'a>(
    snapshot: &'a Snapshot,
    entry: &LedgerDomain,
    node: &str,
) -> impl Iterator<Item = &'a Pod> {
    snapshot.nodes.get(node).into_iter().flat_map(NodeInfo::pods).filter(|pod| {
        snapshot
            .domain_key_of(pod)
            .is_some_and(|key| (&key.namespace, &key.name) == (&entry.namespace, &entry.name))
    })
}
