//! What is wrong with a segment that has started, and what comes of it.

use cliquet_api::resources::{MoveCause, MovePhase};
use jiff::Timestamp;

use super::{BrokenBudget, PreemptionBar, QuotaShortage};
use crate::model::{CliqueId, Pod};
use crate::snapshot::{Fault, NodeInfo};

pub(crate) enum Trouble<'a> {
    /// A live Pod is on a node that has failed.
    NodeFailed {
        pod: &'a Pod,
        node: &'a NodeInfo,
        fault: Fault<'a>,
        outlook: Outlook,
    },
    /// A terminating Pod is on a node that is down, and has no replacement.
    PodStranded {
        pod: &'a Pod,
        node: &'a str,
    },
    /// It lacks room in its clique. With `elsewhere`, another would hold it.
    CliqueShort {
        outlook: Outlook,
        elsewhere: Option<CliqueId>,
    },
    Draining {
        clique: &'a CliqueId,
        deadline: Timestamp,
        is_due: bool,
        hindrance: Option<Hindrance>,
    },
    Moving {
        cause: MoveCause,
        phase: MovePhase,
        to: &'a CliqueId,
        nodes: Vec<&'a NodeInfo>,
        hindrance: Option<Hindrance>,
    },
}

/// Whether Cliquet is going to evict for a fault.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outlook {
    NotAllowed,
    At(Timestamp),
    Now,
    Hindered(Hindrance),
}

/// Why Pods are not evicted, although a policy or a drain says so.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Hindrance {
    /// So many nodes have failed.
    Widespread(usize),
    TooManyMoves,
    /// A scheduler or an author has chosen this Pod's node.
    NotOurs(String),
    Kueue,
    /// This Pod might not come back, for this reason.
    NoReplacement(String, String),
    /// This Pod should have ended long ago, on this node, which is up.
    StillEnding(String, String),
    NodeQuota(String),
    Budget(BrokenBudget),
    Quota(QuotaShortage),
    NoRoom(Option<PreemptionBar>),
}

impl Trouble<'_> {
    /// Whether the segment has no future in its clique.
    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::Draining { .. } | Self::Moving { .. })
    }
}
