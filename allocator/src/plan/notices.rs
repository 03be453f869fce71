//! What users are told.

pub(super) use cliquet_api::words::{counted, listed};

use super::Write;
use crate::model::{Key, Kind, Meta};

/// An object has one Event per topic, which is kept current.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    /// Why it waits, or that it no longer does.
    Waiting,
    /// That it was placed without a known size.
    Size,
    /// Why it was evicted.
    Eviction,
    /// Who preempted it, or whom it preempted. That names other namespaces, and so is for administrators only.
    Preemption,
    /// That it does not wait for its peers, although it asked to.
    Barrier,
    /// That an IMEX of its domain has ended under it.
    Restart,
    /// What is wrong with a node.
    Fault,
    /// That a node's clique label is wrong.
    Label,
    /// That a node has a damaged record.
    Damage,
}

/// The current text of one Event.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// The kind of the object that it is about.
    pub kind: Kind,
    /// That object.
    pub key: Key,
    /// Its uid, without which `kubectl describe` does not show the Event.
    pub uid: String,
    /// The topic.
    pub topic: Topic,
    /// One word for machines.
    pub reason: &'static str,
    /// A sentence for people.
    pub message: String,
    /// Good news is worth a write only to correct an earlier warning.
    pub is_warning: bool,
}

/// Why a Pod waits.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Obstacle {
    pub reason: &'static str,
    pub message: String,
}

impl Obstacle {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn refused(write: &Write, why: &str) -> Self {
        let (purpose, key) = (write.purpose, &write.key);
        let is_own = write.domain.as_ref().is_some_and(|domain| domain.namespace == key.namespace);
        let message = match is_own || key.namespace.is_empty() {
            true => format!("Cliquet cannot {purpose} {key}: {why}"),
            false => {
                format!("Cliquet cannot {purpose} in another namespace; cliquet-allocator's log says why")
            }
        };
        Self::new("WriteRefused", message)
    }

    pub fn about(&self, kind: Kind, meta: &Meta, topic: Topic) -> Notice {
        let (key, uid) = (meta.key.clone(), meta.uid.clone());
        Notice { kind, key, uid, topic, reason: self.reason, message: self.message.clone(), is_warning: true }
    }
}

/// Lists objects for a reader in one namespace, who is told only how many there are in others.
pub(super) fn named_for<'k>(namespace: &str, keys: impl IntoIterator<Item = &'k Key>) -> String {
    let (own, others): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| key.namespace == namespace);
    let rest =
        (!others.is_empty()).then(|| format!("{} of other namespaces", counted(others.len(), "workload")));
    let parts = (!own.is_empty()).then(|| listed(own)).into_iter().chain(rest);
    parts.collect::<Vec<_>>().join(", and ")
}

pub(super) fn placed(kind: Kind, meta: &Meta, message: String) -> Notice {
    Notice { is_warning: false, ..Obstacle::new("Placed", message).about(kind, meta, Topic::Waiting) }
}
