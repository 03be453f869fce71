use json_patch::Patch;
use serde_json::Value;
use strum::{Display, IntoStaticStr};

use crate::model::{Key, Kind};

/// One call to the API server.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// What it is for.
    pub purpose: Purpose,
    /// The object's kind.
    pub kind: Kind,
    /// The object.
    pub key: Key,
    /// The call.
    pub action: Action,
    /// The domain whose Pods wait for it.
    pub domain: Option<Key>,
    /// Its turn, when there are more writes than can be made at once.
    pub urgency: Urgency,
}

/// A call and its body.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Creates this object.
    Create(Value),
    /// A JSON merge patch.
    Merge(Value),
    /// A JSON merge patch of the status.
    MergeStatus(Value),
    /// A JSON patch.
    Edit(Patch),
    /// Deletes the object if it has this resourceVersion.
    Delete(u64),
    /// Evicts the Pod if it has this uid.
    Evict(String),
    /// Evicts the Pod if it has this resourceVersion.
    EvictUnchanged(u64),
}

/// The most urgent first. Taking the last step of a Pod's way first keeps the scheduler busy meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// One of the few writes that a whole group depends on.
    Decision,
    /// A Pod is let go.
    Release,
    /// Its claim is allocated.
    Allocation,
    /// Its claim is created.
    Claim,
    /// No Pod waits for it.
    Upkeep,
}

/// Each reads as in "cannot ...", and names the write in logs and traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, IntoStaticStr)]
#[allow(missing_docs, reason = "the words say it")]
pub enum Purpose {
    #[strum(to_string = "create the ComputeDomain")]
    CreateDomain,
    #[strum(to_string = "delete the ComputeDomain")]
    DeleteDomain,
    #[strum(to_string = "keep Helm from deleting the ComputeDomain")]
    KeepDomain,
    #[strum(to_string = "update the finalizer")]
    UpdateFinalizer,
    #[strum(to_string = "record the clique")]
    RecordClique,
    #[strum(to_string = "record the gang's nodes")]
    ReserveGang,
    #[strum(to_string = "commit the gang")]
    CommitGang,
    #[strum(to_string = "abort the gang")]
    AbortGang,
    #[strum(to_string = "delete the gang")]
    DeleteGang,
    #[strum(to_string = "record the nodes of the move")]
    ReserveMove,
    #[strum(to_string = "commit the move")]
    CommitMove,
    #[strum(to_string = "record the progress of the move")]
    AdvanceMove,
    #[strum(to_string = "delete the move")]
    DeleteMove,
    #[strum(to_string = "create the ProvisioningRequest")]
    RequestNodes,
    #[strum(to_string = "create the PodTemplate")]
    DescribePods,
    #[strum(to_string = "delete the ProvisioningRequest")]
    WithdrawRequest,
    #[strum(to_string = "update the status")]
    UpdateStatus,
    #[strum(to_string = "note the wait on the ComputeDomain")]
    NoteWait,
    #[strum(to_string = "create the claim template")]
    CreateTemplate,
    #[strum(to_string = "delete the claim template")]
    DeleteTemplate,
    #[strum(to_string = "create the ledger")]
    CreateLedger,
    #[strum(to_string = "update the ledger")]
    UpdateLedger,
    #[strum(to_string = "delete the ledger")]
    DeleteLedger,
    #[strum(to_string = "create the claim")]
    CreateClaim,
    #[strum(to_string = "allocate the claim")]
    AllocateClaim,
    #[strum(to_string = "deallocate the claim")]
    DeallocateClaim,
    #[strum(to_string = "delete the claim")]
    DeleteClaim,
    #[strum(to_string = "release the Pod")]
    ReleasePod,
    #[strum(to_string = "take the gate off the Pod")]
    UngatePod,
    #[strum(to_string = "wake the Pod")]
    WakePod,
    #[strum(to_string = "mark the Pod")]
    FencePod,
    #[strum(to_string = "let the Pod tolerate the reservation of its node")]
    TolerateTaint,
    #[strum(to_string = "evict the Pod")]
    EvictPod,
    #[strum(to_string = "delete the Pod")]
    DeletePod,
    #[strum(to_string = "take the Job's finalizer off the Pod")]
    SuspendTracking,
    #[strum(to_string = "put the Job's finalizer back on the Pod")]
    ResumeTracking,
    #[strum(to_string = "label the daemon")]
    LabelDaemon,
    #[strum(to_string = "delete the daemon")]
    DeleteDaemon,
    #[strum(to_string = "label the node")]
    LabelNode,
    #[strum(to_string = "update the node's taint")]
    TaintNode,
    #[strum(to_string = "annotate the node")]
    AnnotateNode,
    #[strum(to_string = "delete what NVIDIA's driver left")]
    DeleteLeftover,
}

impl Write {
    pub(super) fn new(purpose: Purpose, kind: Kind, key: &Key, action: Action) -> Self {
        Self { purpose, kind, key: key.clone(), action, domain: None, urgency: Urgency::Decision }
    }

    pub(super) fn at(self, urgency: Urgency) -> Self {
        Self { urgency, ..self }
    }

    pub(crate) fn for_domain(self, domain: &Key) -> Self {
        Self { domain: Some(domain.clone()), ..self }
    }
}
