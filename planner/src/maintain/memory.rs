use std::collections::{BTreeMap, BTreeSet};

use crate::model::DomainUid;
use crate::timers::PerDomain;

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub domains: PerDomain<Taints, Timer>,
    /// The nodes that had our taint, or should have had it, after the last plan.
    pub(super) tainted: BTreeSet<String>,
}

/// By node: the domain that it is tainted for, and whether its Pods' tolerations have been waited for long enough.
pub(crate) type Taints = BTreeMap<String, (DomainUid, bool)>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Timer {
    /// Its gang fits nowhere, and has not asked for nodes.
    NoRoom,
    /// The domain has no Pod.
    Unused,
    /// Nor has it a template any more.
    Closed,
    /// It has no Pod, but NVIDIA's label is still on a node.
    Labelled,
    /// No claim has been made for the Pod with this uid.
    Claimless(String),
    Guarding(String),
}
