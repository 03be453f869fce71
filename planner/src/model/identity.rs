//! What names an object, a clique or a domain.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

/// Names an object of a known kind. The namespace of a cluster-wide one is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl Key {
    /// A key from its parts.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The key of one segment of this hand-written domain. No object's name has a slash.
    pub(crate) fn of_segment(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: format!("{}/{name}", self.name) }
    }

    /// The name that `of_segment` was given.
    pub(crate) fn segment_name(&self) -> Option<&str> {
        Some(self.name.split_once('/')?.1)
    }

    /// The domain of a segment. Most are a whole one, and have its key.
    pub(crate) fn domain(&self) -> Cow<'_, Self> {
        match self.name.split_once('/') {
            Some((domain, _)) => Cow::Owned(Self::new(&self.namespace, domain)),
            None => Cow::Borrowed(self),
        }
    }

    /// All keys that `of_segment` may give.
    pub(crate) fn segments(&self) -> std::ops::Range<Self> {
        self.of_segment("")..self.of_segment("~")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.namespace, if self.namespace.is_empty() { "" } else { "/" }, self.name)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Meta {
    pub key: Key,
    pub uid: String,
    pub version: u64,
    pub is_deleting: bool,
}

impl Meta {
    pub(super) fn of(metadata: &Value) -> Self {
        let text = |field| metadata[field].as_str().unwrap_or_default();
        Self {
            key: Key::new(text("namespace"), text("name")),
            uid: text("uid").to_owned(),
            version: text("resourceVersion").parse().unwrap_or_default(),
            is_deleting: metadata["deletionTimestamp"].is_string(),
        }
    }
}

/// It reads as text, since the ledgers store it so.
macro_rules! id {
    ($(#[$comment:meta])* $name:ident) => {
        $(#[$comment])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(Arc<str>);

        impl $name {
            pub fn new(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<String> for $name {
            fn eq(&self, text: &String) -> bool {
                *self.0 == **text
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

id! {
    /// A clique's id, which is also the name of its ledger.
    CliqueId
}

id! {
    /// A ComputeDomain's uid. A later one of the same name has another.
    DomainUid
}
