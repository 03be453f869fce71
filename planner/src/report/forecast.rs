//! What a plan would decide, for `kubectl cliquet plan`.

use std::collections::BTreeSet;

use cliquet_api::reason::Reason;
use serde::Serialize;

use super::wording::word;
use crate::model::Key;
use crate::schedule::{Decision, Recovery};

/// What would become of one group's waiting Pods.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Forecast {
    /// The domain.
    #[serde(skip)]
    pub domain: Key,
    /// The clique that it would have, now or once there is room.
    pub clique: Option<String>,
    /// Its nodes there.
    pub nodes: BTreeSet<String>,
    /// The Pods that it would evict, as `namespace/name`.
    pub victims: BTreeSet<String>,
    /// The reason of the Event that it would get, if it had to wait.
    pub reason: Option<Reason>,
    /// That Event's message.
    pub message: Option<String>,
}

impl Forecast {
    pub(crate) fn of(decision: &Decision) -> Self {
        let Decision { segment, placed, choice, .. } = decision;
        let nodes: Vec<_> =
            choice.assigned.iter().map(|it| it.node).chain(choice.awaited.iter().copied()).collect();
        let stuck = placed.iter().filter_map(|it| match it.recovery.as_ref()? {
            Recovery::Wait(wait) | Recovery::Replace(wait) => Some(wait),
            Recovery::Unassign(_) => None,
        });
        let wait = segment.blocked.iter().map(|(_, wait)| wait).chain(stuck).next().cloned();
        let wait = wait.or_else(|| Some(word(decision, &choice.waits.first()?.1)));
        let (reason, message) = wait.map(|wait| (wait.reason, wait.message)).unzip();
        Self {
            domain: segment.key.clone(),
            clique: nodes.first().and_then(|node| Some(node.clique.as_ref()?.to_string())),
            nodes: nodes.iter().map(|node| node.name.clone()).collect(),
            victims: choice
                .victims
                .iter()
                .flat_map(|victim| &victim.pods)
                .map(|pod| pod.meta.key.to_string())
                .collect(),
            reason,
            message,
        }
    }
}
