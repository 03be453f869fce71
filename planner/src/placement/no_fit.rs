//! Why Pods fit nowhere, in numbers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::filters::FilterFailure;
use super::request::PodRequest;
use super::search::{Assignment, Search};
use crate::capacity::{When, channels_to_give};
use crate::model::{CliqueId, Demand, Shortage, Supply};
use crate::snapshot::NodeInfo;

/// What some Pods would take of an empty clique.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Extent {
    pub pods: usize,
    pub nodes: usize,
    /// The most on any one node.
    pub gpus: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NoFit {
    /// No node is in a clique.
    NoClique,
    /// None has the label that the gang must stay within.
    NoArea,
    /// No clique could ever hold them. The largest has `offered` nodes for them.
    TooLarge {
        extent: Extent,
        offered: usize,
        is_spread: bool,
    },
    /// One of them asks for more of this than any node has.
    PodTooLarge {
        resource: String,
    },
    /// They may fit in this clique, where the search was cut off.
    SearchLimit {
        clique: CliqueId,
    },
    NoChannel {
        clique: CliqueId,
        channels: u32,
    },
    NoRoom {
        extent: Extent,
        /// The one that comes nearest.
        clique: CliqueId,
        /// Whether the segment runs there, and so has no choice.
        is_own_clique: bool,
        /// Whether its clique would be too small even with nothing else in it.
        has_outgrown: bool,
        /// How many of its nodes would take one of the Pods.
        free: usize,
        /// What is the matter with the others, and with how many.
        failures: BTreeMap<String, usize>,
        fitting_pods: usize,
    },
}

impl NoFit {
    /// Whether no state of the cluster would help.
    pub fn is_for_good(&self) -> bool {
        matches!(self, Self::TooLarge { .. } | Self::PodTooLarge { .. })
    }
}

/// `roomiest` is the search's.
pub(crate) fn explain<'a>(search: &Search<'_, 'a>, roomiest: Option<&'a CliqueId>) -> NoFit {
    let Some(clique) = roomiest else { return NoFit::NoClique };
    let pods = search.pod_count();
    let effort = &search.base.trial.effort;
    effort.take_cut_off();
    let ideal = search.within(clique, When::Ideally).or_else(|| search.best(When::Ideally)).or_else(|| {
        let largest = search.cliques().min_by_key(|clique| Reverse(search.room(clique, When::Ideally)))?;
        Some(search.first_fit(largest, When::Ideally))
    });
    let seated = ideal.as_ref().map_or(0, |ideal| ideal.pods.len());
    let (offered, gpus) = ideal.as_ref().map_or((0, 0), nodes_and_gpus);
    let extent =
        Extent { pods, nodes: if seated == 0 { pods } else { (pods * offered).div_ceil(seated) }, gpus };

    // The Pod that is left over must be of a kind that fits on some node, or its size is not the trouble.
    let left_over = nth_pod(search, seated);
    let unfit = left_over.filter(|request| !fits_on_some_node(search, request));
    if let Some(resource) =
        unfit.filter(|_| search.confined_to.is_none()).and_then(|it| lacking_everywhere(search, it))
    {
        return NoFit::PodTooLarge { resource: resource.to_owned() };
    }
    if left_over.is_some()
        && unfit.is_none()
        && search.confined_to.is_none()
        && effort.take_cut_off().is_none()
        && !search.rests_on_missing_label()
    {
        let is_spread = search.requests.iter().any(|it| !it.requirements.spread.is_empty());
        return NoFit::TooLarge { extent, offered, is_spread };
    }
    let (snapshot, trial) = (search.snapshot(), search.base.trial);
    let lacks_channel = |clique: &&CliqueId| {
        snapshot
            .nodes
            .in_clique(clique)
            .any(|node| trial.check_open(node, When::Now) == Err(FilterFailure::NoChannel))
    };
    if search.room(clique, When::Now) == 0
        && let Some(clique) = search.cliques().find(lacks_channel)
    {
        return NoFit::NoChannel { clique: clique.clone(), channels: channels_to_give(snapshot, clique) };
    }
    let (mut free, mut failures) = (0, BTreeMap::new());
    for node in snapshot.nodes.in_clique(clique) {
        match search.base.check(unfit.unwrap_or(search.requests[0]), node, When::Now) {
            Ok(()) => free += 1,
            Err(failure) => *failures.entry(failure.to_string()).or_default() += 1,
        }
    }
    let is_own_clique = search.confined_to.is_some() && trial.claimant.is_placed;
    let open_nodes = snapshot.nodes.in_clique(clique).filter(|node| !is_filled_by_siblings(search, node));
    NoFit::NoRoom {
        extent,
        clique: clique.clone(),
        is_own_clique,
        has_outgrown: is_own_clique && open_nodes.count() < extent.nodes,
        free,
        failures,
        fitting_pods: search.first_fit(clique, When::Now).pods.len(),
    }
}

/// Whether the segment's own Pods leave too few of a node's GPUs for another, and none of them is ending.
fn is_filled_by_siblings<'a>(search: &Search<'_, 'a>, node: &'a NodeInfo) -> bool {
    let (snapshot, domain) = (search.snapshot(), search.base.trial.claimant.domain);
    let holder = node.holders.iter().find(|it| it.uid == *domain);
    holder.zip(node.supply()).is_some_and(|(holder, supply)| {
        let siblings = node
            .pods()
            .filter(|pod| !pod.meta.is_deleting && snapshot.domain_key_of(pod) == Some(&holder.domain));
        let used = supply.gpus_of(&snapshot.demand_on(node, siblings.map(|pod| &*pod.requirements)));
        used > 0 && search.requests.iter().all(|request| supply.gpus() - used < request.gpus(node))
    })
}

fn nth_pod<'t, 'a>(search: &Search<'t, 'a>, position: usize) -> Option<&'t PodRequest<'a>> {
    let mut before = 0;
    search.requests.iter().copied().find(|request| {
        before += request.count;
        before > position
    })
}

fn fits_on_some_node<'t, 'a>(search: &Search<'t, 'a>, request: &'t PodRequest<'a>) -> bool {
    let mut nodes = search.cliques().flat_map(|clique| search.snapshot().nodes.in_clique(clique));
    nodes.any(|node| search.base.check(request, node, When::Ideally).is_ok())
}

/// What no node has enough of. One with none at all may only lack its device plugin for now.
fn lacking_everywhere<'t, 'a>(search: &Search<'t, 'a>, request: &'t PodRequest<'a>) -> Option<&'t str> {
    let nodes = || {
        search
            .cliques()
            .flat_map(|clique| search.snapshot().nodes.in_clique(clique))
            .filter_map(|it| it.supply())
    };
    let lacking = |supply: Supply| match supply.shortage(&request.demand, &Demand::default())? {
        Shortage::Of(resource) => Some(resource),
        Shortage::BusyGpus => None,
    };
    let resource = nodes().find_map(|supply| lacking(supply).filter(|it| supply.allocatable.get(it) > 0))?;
    nodes().all(|supply| lacking(supply).is_some()).then_some(resource)
}

fn nodes_and_gpus(assignment: &Assignment) -> (usize, i64) {
    let mut gpus = BTreeMap::<_, i64>::new();
    for (request, node) in &assignment.pods {
        *gpus.entry(node.id).or_default() += request.gpus(node);
    }
    (gpus.len(), gpus.into_values().max().unwrap_or_default())
}
