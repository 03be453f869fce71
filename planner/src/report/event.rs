use cliquet_api::reason::Reason;

use crate::model::{Key, Kind, Meta};
use crate::wait::WaitReason;

/// An object has one Event per topic, which is kept current.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    /// Why it waits, or that it no longer does.
    Waiting,
    /// That it was placed without a known size.
    Size,
    /// That another Pod has taken a node that was reserved for it.
    Reservation,
    /// Why it was evicted.
    Eviction,
    /// Who preempted it, or whom it preempted. That names other namespaces, and so is for administrators only.
    Preemption,
    /// That it does not wait for its peers, although it asked to.
    Barrier,
    /// That an IMEX of its domain has ended under it.
    Restart,
    /// What a fault or a drain means for it.
    Recovery,
    /// Whether its gang has its spares.
    Spares,
    /// What is wrong with a node.
    Fault,
    /// That a node's clique label is wrong.
    Label,
    /// That a node has a damaged record.
    Damage,
}

/// The current text of one Event.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The kind of the object that it is about.
    pub kind: Kind,
    /// That object.
    pub key: Key,
    /// Its uid, without which `kubectl describe` does not show the Event.
    pub uid: String,
    /// The topic.
    pub topic: Topic,
    /// One word for machines.
    pub reason: Reason,
    /// A sentence for people.
    pub message: String,
    /// Good news is worth a write only to correct an earlier warning.
    pub is_warning: bool,
    /// The Pod whose eviction it tells of. No plan has it before that has happened.
    pub awaits_eviction_of: Option<Key>,
}

impl Event {
    pub(super) fn warning(
        kind: Kind,
        meta: &Meta,
        topic: Topic,
        reason: Reason,
        message: impl Into<String>,
    ) -> Self {
        let (key, uid, message) = (meta.key.clone(), meta.uid.clone(), message.into());
        Self { kind, key, uid, topic, reason, message, is_warning: true, awaits_eviction_of: None }
    }

    pub(super) fn once_evicted(self, pod: &Meta) -> Self {
        Self { awaits_eviction_of: Some(pod.key.clone()), ..self }
    }

    pub(super) fn waiting(kind: Kind, meta: &Meta, wait: &WaitReason) -> Self {
        Self::warning(kind, meta, Topic::Waiting, wait.reason, &wait.message)
    }

    pub(super) fn placed(kind: Kind, meta: &Meta, message: impl Into<String>) -> Self {
        Self { is_warning: false, ..Self::warning(kind, meta, Topic::Waiting, Reason::Placed, message) }
    }
}
