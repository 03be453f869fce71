//! Consecutive Pods take consecutive nodes, in whatever order they come.

use crate::capacity::When;
use crate::gang::rank_in_segment;
use crate::model::Key;
use crate::placement::{Assigned, Packing, PodRequest, Search};
use crate::snapshot::NodeInfo;

/// Where a cloud says in which tray of its rack a node is.
const TRAY: &str = "oci.oraclecloud.com/host.tray_index";

/// The nodes of a segment, in a stable order.
pub(super) struct Trays<'k, 'a> {
    domain: &'k Key,
    nodes: Vec<&'a NodeInfo>,
    pods: usize,
}

impl<'k, 'a> Trays<'k, 'a> {
    pub fn new(domain: &'k Key, nodes: impl Iterator<Item = &'a NodeInfo>, pods: usize) -> Self {
        let mut nodes = Vec::from_iter(nodes);
        // By length first, so that node10 follows node9.
        nodes.sort_by_cached_key(|node| {
            (node.label(TRAY).and_then(|it| it.parse::<u32>().ok()), node.name.len(), &node.name)
        });
        nodes.dedup_by_key(|node| node.id);
        Self { domain, nodes, pods: pods.max(1) }
    }

    /// Puts a Pod on the node of its rank, if it has one and that takes it.
    pub fn seat<'t>(&self, packing: &mut Packing<'t, 'a>, request: &'t PodRequest<'a>) -> bool {
        let rank = request
            .pod
            .and_then(|it| rank_in_segment(packing.trial.capacity.snapshot, self.domain, it.annotated));
        let node = rank.and_then(|rank| self.nodes.get(rank as usize * self.nodes.len() / self.pods));
        packing.first_fit(request, node.copied().as_slice(), When::Now)
    }
}

/// The same nodes with the Pods in rank order, where they fit so. It matters only once the domain holds them.
pub(super) fn in_rank_order<'a>(
    search: &Search<'_, 'a>,
    domain: &Key,
    found: Vec<Assigned<'a>>,
) -> Vec<Assigned<'a>> {
    if !found.iter().all(|it| it.node.is_held_by(search.domain())) {
        return found;
    }
    let (trays, mut packing) =
        (Trays::new(domain, found.iter().map(|it| it.node), found.len()), search.base.clone());
    let others = Vec::from_iter(search.requests.iter().filter(|request| !trays.seat(&mut packing, request)));
    match others.into_iter().all(|request| packing.first_fit(request, &trays.nodes, When::Now)) {
        true => packing.pods.iter().map(Assigned::of).collect(),
        false => found,
    }
}
