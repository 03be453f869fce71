//! The racks' sizes, which every user may know.

use std::collections::BTreeMap;

use cliquet_api::names::GPU;
use cliquet_api::resources::RackShape;

use crate::model::Demand;
use crate::snapshot::Snapshot;

/// Each rack as if all its nodes were its largest, so that what fits in none of these fits in no real one.
pub fn rack_shapes(snapshot: &Snapshot) -> Vec<RackShape> {
    let mut counts = BTreeMap::<_, u32>::new();
    for clique in snapshot.nodes.cliques.keys() {
        let (mut nodes, mut most) = (0, Demand::default());
        for supply in snapshot.nodes.in_clique(clique).filter_map(|node| node.supply()) {
            nodes += 1;
            most.raise_to(supply.allocatable);
            most.set(GPU, most.get(GPU).max(supply.gpus()));
        }
        let amounts = most.quantities().into_iter().chain([("pods", most.get("pods").to_string())]);
        let allocatable = BTreeMap::from_iter(amounts.map(|(name, amount)| (name.to_owned(), amount)));
        *counts.entry((nodes, allocatable)).or_default() += 1;
    }
    counts
        .into_iter()
        .rev()
        .map(|((nodes, allocatable), count)| RackShape { count, nodes, allocatable })
        .collect()
}
