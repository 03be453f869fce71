//! Whether a Pod that is tied to a node may have its domain there.

use std::collections::BTreeMap;

use cliquet_api::driver::Driver;
use cliquet_api::reason::Reason;
use cliquet_api::words::listed;

use super::{Chooser, NodeAccess, PlacedPod, Segment};
use crate::model::{CliqueId, Domain};
use crate::snapshot::{NodeInfo, Snapshot};
use crate::wait::WaitReason;

pub(super) fn node_access<'a>(
    snapshot: &Snapshot,
    segment: &Segment<'a>,
    domain: &Domain,
    placed: &PlacedPod<'a>,
) -> NodeAccess<'a> {
    let refuse = |reason, problem: &str| {
        NodeAccess::Refused(WaitReason::new(reason, format!("its node {} {problem}", placed.node_name)))
    };
    let (node, clique) = match placed.node {
        Some(node) if node.is_off_fabric() && !domain.is_ours => return NodeAccess::WithoutChannel,
        Some(node) if node.is_off_fabric() => return refuse(Reason::NoFabric, "has no NVLink fabric"),
        Some(node) if let Some(clique) = &node.clique => (node, clique),
        _ if snapshot.driver() == Driver::Nvidia && placed.pod.annotated.is_none() => {
            return NodeAccess::WithoutChannel;
        }
        _ if snapshot.driver() == Driver::Nvidia => {
            return refuse(Reason::NoFabric, "lacks the label nvidia.com/gpu.clique");
        }
        _ => return refuse(Reason::NoFabric, "is in no clique, or does not run cliquet-plugin"),
    };
    let (pod, is_ours) = (placed.pod, placed.chooser == Chooser::Allocator);
    if let Some(problem) = node.problem.filter(|_| is_ours && pod.awaits_release()) {
        refuse(Reason::NodeLost, &format!("is one of those {problem}"))
    } else if node.is_held_by(&domain.uid) {
        NodeAccess::Held(node)
    } else if let Some(wait) = still_on_nvidias_daemons(snapshot, domain) {
        NodeAccess::Refused(wait)
    } else if node.nvidia_domain().is_some() && snapshot.driver() == Driver::Cliquet {
        refuse(Reason::NodeTaken, "is left to NVIDIA's daemon")
    } else if !pod.is_live() {
        refuse(Reason::NodeLost, "has left the domain")
    } else if is_ours && segment.clique != Some(clique) {
        refuse(Reason::NodeLost, "is not in the clique of its group")
    } else if placed.chooser == Chooser::Scheduler && segment.is_placed && domain.is_ours {
        refuse(Reason::MixedPlacement, "was chosen by the scheduler, but Cliquet places this domain's Pods")
    } else if let Some((reason, detail)) = node.bad_setting().filter(|_| pod.started.is_none()) {
        refuse(reason, &format!("takes no domain: {detail}"))
    } else if placed.relies_on_clique_label(domain) && pod.started.is_none() {
        // One that runs is entered wherever it is, as after a lost ledger.
        join_unless_in_second_clique(snapshot, segment, domain, node, clique)
    } else {
        NodeAccess::Joining { node, is_first: is_ours && !segment.is_rooted_in(domain, clique) }
    }
}

/// NVIDIA's IMEX and ours have different node lists, and never connect.
pub(crate) fn still_on_nvidias_daemons(snapshot: &Snapshot, domain: &Domain) -> Option<WaitReason> {
    let mut nodes = snapshot.inherited_nodes(&domain.uid).map(|node| &node.name).peekable();
    nodes.peek()?;
    let message = format!(
        "its ComputeDomain still runs on NVIDIA's daemons, on {}, and no new Pod can join those; \
        it starts once the Pods there have ended, so restart them together",
        listed(nodes)
    );
    Some(WaitReason::new(Reason::Migrating, message))
}

/// A scheduler goes by a label, and that can be wrong.
fn join_unless_in_second_clique<'a>(
    snapshot: &Snapshot,
    segment: &Segment<'a>,
    domain: &Domain,
    node: &'a NodeInfo,
    clique: &CliqueId,
) -> NodeAccess<'a> {
    // A dead node may never let go.
    let is_there = |name: &str| {
        snapshot.nodes.get(name).is_some_and(NodeInfo::is_up)
            || segment.placed_on(name).any(|pod| pod.is_live())
    };
    let mut other = None;
    for ledger in snapshot.ledgers_of(&segment.key) {
        let Some(entry) = ledger.spec.domain(&domain.uid) else { continue };
        if ledger.clique == *clique && entry.active().next().is_some() {
            return NodeAccess::Joining { node, is_first: false };
        }
        if ledger.clique != *clique && entry.members.iter().any(|member| is_there(&member.node)) {
            other.get_or_insert(&ledger.clique);
        }
    }
    let counts = count_by_clique(segment, |placed| placed.relies_on_clique_label(domain));
    let chosen = domain.chosen_clique().filter(|it| counts.contains_key(it));
    let fullest = counts.iter().max_by_key(|(_, count)| **count).map(|(clique, _)| *clique);
    match other.or(chosen).or(fullest).filter(|home| *home != clique) {
        Some(home) => {
            let message = format!("its node {} is in clique {clique}, and its group in {home}", node.name);
            NodeAccess::Refused(WaitReason::new(Reason::SecondClique, message))
        }
        None => NodeAccess::Joining { node, is_first: true },
    }
}

/// For a segment that runs in several cliques all the same.
pub(crate) fn running_apart(segment: &Segment, domain: &Domain) -> Option<WaitReason> {
    let cliques = count_by_clique(segment, |PlacedPod { pod, .. }| {
        domain.is_ours && pod.started.is_some() && !pod.belongs_to_node()
    });
    (cliques.len() > 1).then(|| {
        let message =
            format!("its Pods run in the cliques {}, with no NVLink between them", listed(cliques.keys()));
        WaitReason::new(Reason::SecondClique, message)
    })
}

fn count_by_clique<'a>(
    segment: &Segment<'a>,
    counts: impl Fn(&PlacedPod) -> bool,
) -> BTreeMap<&'a CliqueId, usize> {
    let live = segment.placed.iter().filter(|it| it.pod.is_live() && counts(it));
    let mut by_clique = BTreeMap::new();
    for clique in live.filter_map(|placed| placed.node?.clique.as_ref()) {
        *by_clique.entry(clique).or_default() += 1;
    }
    by_clique
}
