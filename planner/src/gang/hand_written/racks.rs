//! What the racks allow the Pods of a hand-written domain.

use crate::model::{CliqueId, Pod, PodRequirements, Supply};
use crate::settings::Settings;
use crate::snapshot::{NodeInfo, Snapshot};
use cliquet_api::names::label::{ARCHITECTURE, GPU_MODEL, HOSTNAME};

/// The most Pods that one rack could ever take. NVIDIA's plugin gives a node's channel to one.
pub(super) fn rack_size(snapshot: &Snapshot, settings: &Settings) -> usize {
    let (nodes, most) = (&snapshot.nodes, settings.nodes_per_clique as usize);
    let largest = nodes.cliques.iter().max_by_key(|(_, nodes)| nodes.len());
    let Some((clique, known)) = largest.filter(|(_, nodes)| nodes.len() < most) else { return most };
    // A split is for life, so a node of the same model that has yet to show its clique may be in the largest.
    let is_alike = |node: &NodeInfo| {
        nodes
            .in_clique(clique)
            .any(|it| [ARCHITECTURE, GPU_MODEL].iter().all(|key| it.label(key) == node.label(key)))
    };
    let unknown = nodes.all().filter(|node| {
        node.clique.is_none()
            && !node.is_off_fabric()
            && node.supply().map_or(0, Supply::gpus) > 0
            && is_alike(node)
    });
    known.len() + unknown.take(most - known.len()).count()
}

/// For each Pod, the clique that it is in, or the only one that its selectors allow.
pub(super) fn dictated_cliques<'a>(snapshot: &'a Snapshot, pods: &[&Pod]) -> Vec<Option<&'a CliqueId>> {
    let mut last: Option<(&PodRequirements, _)> = None;
    let cliques = pods.iter().map(|pod| {
        let own = &*pod.requirements;
        let named = pod.node().or(own.node_selector.get(HOSTNAME).map(String::as_str));
        if let Some(node) = named.and_then(|name| snapshot.nodes.get(name)) {
            return node.clique.as_ref();
        }
        let same = last
            .filter(|(it, _)| it.node_selector == own.node_selector && it.node_affinity == own.node_affinity);
        last.insert(same.unwrap_or_else(|| (own, only_clique(snapshot, own)))).1
    });
    cliques.collect()
}

fn only_clique<'a>(snapshot: &'a Snapshot, pod: &PodRequirements) -> Option<&'a CliqueId> {
    let is_selected = |node: &NodeInfo| node.object.as_ref().is_some_and(|it| pod.selects_node(it));
    let mut allowed =
        snapshot.nodes.cliques.keys().filter(|it| snapshot.nodes.in_clique(it).any(is_selected));
    allowed.next().filter(|_| allowed.next().is_none())
}
