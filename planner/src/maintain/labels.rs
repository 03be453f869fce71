//! The label by which schedulers know a node's clique.

use std::time::Duration;

use cliquet_api::names::label;
use cliquet_api::resources::FabricState;
use jiff::Timestamp;

use crate::model::Node;
use crate::snapshot::NodeInfo;

const CORRECT_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);

/// What the label must be changed to, if that is certain. A sick node has none: Kueue and Pod affinity then leave
/// it out, and unlike a taint that makes nobody evict the Pods that it has.
pub(super) fn corrected_clique_label(node: &NodeInfo) -> Option<Option<&str>> {
    let proper = match node.fabric.as_ref()?.fabric.state {
        FabricState::Healthy | FabricState::Absent => node.clique.as_deref(),
        FabricState::Unhealthy | FabricState::Mixed | FabricState::Changed => None,
        FabricState::Registering | FabricState::Unknown => return None,
    };
    (node.label(label::CLIQUE) != proper).then_some(proper)
}

pub(super) fn was_just_corrected(node: &Node, now: Timestamp) -> bool {
    let is_back = |wrong| node.labels.get(label::CLIQUE) == Some(wrong);
    node.corrected.as_ref().is_some_and(|(wrong, time)| is_back(wrong) && now < *time + CORRECT_AGAIN_AFTER)
}
