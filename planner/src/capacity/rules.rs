//! What holds for all segments of the gang whose turn it is.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::gang::{Gang, Segment};

#[derive(Clone, Default)]
pub(crate) struct GangRules<'a> {
    /// Its domains, if it has several. What one is given counts against the others in every state of the cluster.
    pub domains: HashSet<&'a str>,
    /// The key and value of the label that all its nodes have.
    pub area: Option<(&'a str, &'a str)>,
    pub is_exclusive: bool,
    /// Whether some of it runs. Nodes that are only being saved up are then open to the rest, or each could wait for the other.
    pub has_started: bool,
    pub priority: i32,
    /// Present in a first search, which leaves others their spares and wants this many in each clique.
    pub spares_to_leave: Option<usize>,
    /// When its waiting Pods should end if they started now.
    pub ends_by: Option<Timestamp>,
}

impl<'a> GangRules<'a> {
    pub fn of(gang: &Gang<'a>, priority: i32) -> Self {
        let domains =
            gang.segments.iter().filter(|_| gang.segments.len() > 1).filter_map(|it| Some(&*it.domain?.uid));
        let mut nodes = gang.segments.iter().flat_map(Segment::own_nodes);
        Self {
            domains: domains.collect(),
            area: gang.within.and_then(|key| nodes.find_map(|node| Some((key, node.branch(key)?)))),
            is_exclusive: gang.is_exclusive,
            has_started: gang.has_started(),
            priority,
            ..Self::default()
        }
    }

    pub fn has(&self, domain: &str) -> bool {
        !self.domains.is_empty() && self.domains.contains(domain)
    }
}
