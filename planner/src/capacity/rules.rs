//! What holds for all segments of the gang whose turn it is.

use std::collections::HashSet;

use jiff::Timestamp;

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

impl GangRules<'_> {
    pub fn has(&self, domain: &str) -> bool {
        !self.domains.is_empty() && self.domains.contains(domain)
    }
}
