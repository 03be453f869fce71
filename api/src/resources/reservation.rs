//! What a ledger stores beside NVIDIA's driver. No plugin reads it, so no IMEX of ours ever starts for it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::GangAttempt;

/// The nodes of one clique that are kept for a domain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DomainReservation {
    /// The ComputeDomain's uid.
    pub uid: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its nodes.
    pub nodes: Vec<ReservedNode>,
    /// Whether no other gang is placed in the clique while it is there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    /// Present while its gang is Reserving. None of its nodes is given up until that has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserving: Option<GangAttempt>,
}

/// One of those.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReservedNode {
    /// The node's name.
    pub name: String,
    /// Set once the node is to be given up. It is free when the domain's Pods and NVIDIA's label are gone from it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
}
