use std::collections::BTreeMap;

use cliquet_api::resources::CliqueSpec;

use crate::model::{CliqueId, Ledger};

/// The ledgers that a plan has looked at, as they should become.
#[derive(Clone, Default)]
pub(crate) struct Drafts<'a>(BTreeMap<&'a CliqueId, (&'a Ledger, CliqueSpec)>);

impl<'a> Drafts<'a> {
    pub fn edit(&mut self, ledger: &'a Ledger) -> &mut CliqueSpec {
        &mut self.0.entry(&ledger.clique).or_insert_with(|| (ledger, ledger.spec.clone())).1
    }

    /// Its draft, or else what is stored.
    pub fn latest<'s>(&'s self, ledger: &'s Ledger) -> &'s CliqueSpec {
        self.get(&ledger.clique).unwrap_or(&ledger.spec)
    }

    pub fn get(&self, clique: &CliqueId) -> Option<&CliqueSpec> {
        self.0.get(clique).map(|(_, draft)| draft)
    }

    pub fn get_mut(&mut self, clique: &CliqueId) -> Option<&mut CliqueSpec> {
        self.0.get_mut(clique).map(|(_, draft)| draft)
    }

    pub fn all(&self) -> impl Iterator<Item = (&'a Ledger, &CliqueSpec)> {
        self.0.values().map(|(ledger, draft)| (*ledger, draft))
    }
}
