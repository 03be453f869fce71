use std::collections::BTreeSet;

use crate::model::{CliqueId, DomainUid, Key};

/// What a plan must look at.
#[derive(Debug, Default)]
pub struct Changes {
    pub(crate) domains: BTreeSet<Key>,
    /// The domains in which a Pod has succeeded.
    pub(crate) succeeded: BTreeSet<Key>,
    pub(crate) nodes: BTreeSet<String>,
    /// Those whose ledger may need tidying.
    pub(crate) cliques: BTreeSet<CliqueId>,
    /// Whether a daemon's Pod has changed.
    pub(crate) has_daemons: bool,
    /// The domains of which NVIDIA's driver may have left something unused.
    pub(crate) inherited: BTreeSet<DomainUid>,
    pub(crate) room: ChangedCliques,
}

/// The cliques in which the room for a waiting group may have changed.
#[derive(Debug)]
pub(crate) enum ChangedCliques {
    Only(BTreeSet<CliqueId>),
    All,
}

impl Default for ChangedCliques {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

impl ChangedCliques {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Only(known) if known.is_empty())
    }

    pub fn extend(&mut self, cliques: impl IntoIterator<Item = CliqueId>) {
        if let Self::Only(known) = self {
            known.extend(cliques);
        }
    }
}
