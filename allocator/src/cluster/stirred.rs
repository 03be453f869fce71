use std::collections::BTreeSet;

/// The cliques in which the room for a waiting group may have changed.
#[derive(Debug)]
pub(crate) enum Stirred {
    Only(BTreeSet<String>),
    All,
}

impl Default for Stirred {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

impl Stirred {
    pub fn extend(&mut self, cliques: impl IntoIterator<Item = impl Into<String>>) {
        if let Self::Only(known) = self {
            known.extend(cliques.into_iter().map(Into::into));
        }
    }

    /// `None` is all.
    pub fn cliques(&self) -> Option<&BTreeSet<String>> {
        match self {
            Self::Only(cliques) => Some(cliques),
            Self::All => None,
        }
    }
}
