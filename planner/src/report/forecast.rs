//! What a plan would decide, for `kubectl cliquet plan`.

use std::collections::BTreeSet;

use cliquet_api::reason::Reason;
use jiff::Timestamp;
use serde::Serialize;

use super::trouble::word_trouble;
use super::wording::word;
use crate::gang::Gang;
use crate::model::Key;
use crate::schedule::{Decision, Estimate, Recovery, Trouble};

/// What would become of one group's waiting Pods.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Forecast {
    /// The domain.
    #[serde(skip)]
    pub domain: Key,
    /// How many of its Pods wait. A hand-written domain has a forecast for each of its segments.
    #[serde(skip)]
    pub waiting: usize,
    /// The workload of its gang, if that has several segments.
    pub gang: Option<String>,
    /// Its number among them, from 0.
    pub segment: usize,
    /// How many they are.
    pub segments: usize,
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
    /// An estimate, if it has to wait and the work in its way states durations.
    #[serde(rename = "expectedStart")]
    pub expected_start: Option<Timestamp>,
    /// Present if it has Pods in a clique that is being drained.
    #[serde(skip)]
    pub departure: Option<Departure>,
}

/// What becomes of a segment that must leave its clique.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Departure {
    /// The cliques that its Pods are in.
    #[serde(skip)]
    pub from: BTreeSet<String>,
    /// How many they are.
    pub pods: usize,
    /// The clique that it would move to.
    pub to: Option<String>,
    /// Its nodes there.
    pub nodes: Vec<String>,
    /// Why it would not move.
    pub blocker: Option<String>,
}

impl Departure {
    fn of(Decision { segment, trouble, .. }: &Decision) -> Option<Self> {
        let live = segment.placed.iter().filter(|it| it.pod.is_live() && !it.pod.belongs_to_node());
        let nodes = Vec::from_iter(live.filter_map(|it| it.node).filter(|node| node.is_draining));
        let from = nodes.iter().filter_map(|node| node.clique.as_deref()).map(str::to_owned).collect();
        let own = Some(Self { from, pods: nodes.len(), ..Self::default() }).filter(|it| it.pods > 0)?;
        Some(match trouble {
            Some(Trouble::Moving { to, nodes, hindrance: None, .. }) => Self {
                to: Some(to.to_string()),
                nodes: nodes.iter().map(|node| node.name.clone()).collect(),
                ..own
            },
            Some(other) => Self { blocker: Some(word_trouble(segment, other).message), ..own },
            None => own,
        })
    }
}

impl Forecast {
    pub(crate) fn of(gang: &Gang, decision: &Decision) -> Self {
        let Decision { segment, placed, choice, .. } = decision;
        let nodes = Vec::from_iter(choice.nodes());
        let stuck = placed.iter().filter_map(|it| match it.recovery.as_ref()? {
            Recovery::Wait(wait) | Recovery::Replace(wait) | Recovery::Delete(wait) => Some(wait),
            Recovery::Unassign(_) => None,
        });
        let wait = segment.blocked.iter().map(|(_, wait)| wait).chain(stuck).next().cloned();
        let wait = wait.or_else(|| Some(word(decision, &choice.waits.first()?.1)));
        let (reason, message) = wait.map(|wait| (wait.reason, wait.message)).unzip();
        Self {
            domain: segment.key.domain().into_owned(),
            waiting: segment.pending.len() + segment.blocked.len(),
            gang: (gang.segments.len() > 1).then(|| gang.title()),
            segment: decision.number.0,
            segments: decision.number.1,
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
            expected_start: choice.start.and_then(Estimate::time),
            departure: Departure::of(decision),
        }
    }
}
