//! The parts that a Pod can play in its segment.

use crate::model::{Annotated, Claim, Domain, Pod};
use crate::snapshot::NodeInfo;
use crate::wait::WaitReason;

/// A Pod that the webhook put in the domain.
#[derive(Clone, Copy)]
pub(crate) struct AnnotatedPod<'a> {
    pub pod: &'a Pod,
    pub annotated: &'a Annotated,
    /// Its direct claim, if that exists and is fit for use.
    pub claim: Option<&'a Claim>,
}

/// Who chose a Pod's node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Chooser {
    Allocator,
    /// Its creator, by `nodeName` or as a DaemonSet.
    Creator,
    Scheduler,
}

/// A Pod whose node is decided, and which therefore ties its domain to that node.
#[derive(Clone, Copy)]
pub(crate) struct PlacedPod<'a> {
    pub pod: &'a Pod,
    pub node_name: &'a str,
    /// `None` if nothing is known of that node.
    pub node: Option<&'a NodeInfo>,
    pub chooser: Chooser,
    pub is_direct: bool,
}

impl PlacedPod<'_> {
    /// Whether we placed it, and it is not terminating.
    pub fn is_ours_and_live(&self) -> bool {
        self.chooser == Chooser::Allocator && self.pod.is_live()
    }

    /// Whether only a label keeps it in its group's clique. Hand-written domains and DaemonSets may span cliques.
    pub fn relies_on_clique_label(&self, domain: &Domain) -> bool {
        domain.is_ours && self.chooser == Chooser::Scheduler && !self.pod.belongs_to_node()
    }
}

/// Whether a placed Pod's domain has its node, or may have it.
#[derive(Clone)]
pub(crate) enum NodeAccess<'a> {
    /// The stored ledger gives it the node.
    Held(&'a NodeInfo),
    /// The node is to be entered in the ledger. With `is_first`, nothing else ties the domain to that clique.
    Joining {
        node: &'a NodeInfo,
        is_first: bool,
    },
    /// As under NVIDIA's driver, a hand-written claim starts off the fabric with no channel.
    WithoutChannel,
    Refused(WaitReason),
}

/// What a Pod's direct claim needs before it can be used.
#[derive(Clone, Copy)]
pub(crate) enum ClaimRepair<'a> {
    Create {
        pod: &'a Pod,
        name: &'a str,
    },
    /// It is being deleted, or is for an earlier ComputeDomain of the same name.
    Discard(&'a Claim),
}
