use std::collections::{BTreeMap, BTreeSet};

use crate::model::DomainUid;
use crate::timers::PerDomain;

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub domains: PerDomain<Taints, Timer>,
    /// The nodes that had our taint, or should have had it, after the last plan.
    pub(super) tainted: BTreeSet<String>,
}

/// The nodes that should bear a domain's taint, and its uid.
pub(crate) type Taints = BTreeMap<String, DomainUid>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Timer {
    /// The domain has no Pod.
    Unused,
    /// Nor has it a template any more.
    Closed,
    /// No claim has been made for the Pod with this uid.
    Claimless(String),
    Guarding(String),
}
