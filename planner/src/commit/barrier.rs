//! The barrier of `wait-for-peers`. It is set in the same write that enters a member, so that no Pod slips through.

use std::collections::BTreeSet;

use cliquet_api::driver::Driver;
use cliquet_api::names::annotation::{SIZE, WAIT_FOR_PEERS};
use cliquet_api::reason::Reason;
use cliquet_api::resources::LedgerDomain;
use cliquet_api::words::{counted, listed};

use super::Outcome;
use super::membership::placed_on;
use crate::capacity::Drafts;
use crate::gang::{AnnotatedPod, Chooser, Segment, size_of};
use crate::model::{Domain, Pod};
use crate::schedule::Decision;
use crate::snapshot::{ImexMembers, Snapshot, disconnected_members, unready_members};
use crate::wait::WaitReason;

pub(super) fn keep_barrier<'a>(
    snapshot: &'a Snapshot,
    drafts: &mut Drafts,
    outcome: &mut Outcome<'a>,
    all: &[&Decision],
    domain: &Domain,
) {
    let (segment, cliques, mut awaited) = (outcome.decision.segment, outcome.cliques(snapshot), None);
    let asks = |pod: &Pod| pod.annotated.as_ref().is_some_and(|it| it.intent.waits_for_peers);
    if domain.waits_for_peers == Ok(true)
        || (domain.is_ours && snapshot.annotated_pods(&segment.key).any(asks))
    {
        match nodes_to_await(snapshot, segment, domain) {
            Ok(wanted) => {
                let entries = cliques.iter().filter_map(|clique| drafts.get(clique)?.domain(&domain.uid));
                let members: ImexMembers = entries.map(|entry| staying(all, entry)).collect();
                outcome.barrier = still_awaited(snapshot, segment, domain, &members, wanted);
                awaited = Some(members.concat());
            }
            Err(why) => outcome.barrier_refusal = Some(why),
        }
    }
    for clique in cliques {
        let entries = drafts.get_mut(clique).into_iter().flat_map(|draft| &mut draft.domains);
        for entry in entries.filter(|entry| domain.uid == entry.uid) {
            entry.awaits_peers = outcome.barrier.is_some();
            for member in &mut entry.members {
                match &awaited {
                    None => member.connected_run = None,
                    Some(names) if outcome.barrier.is_none() && names.contains(&member.node) => {
                        let status = snapshot.nodes.get(&member.node).and_then(|node| node.fabric.as_ref());
                        member.connected_run = status.and_then(|status| status.imex.since.clone());
                    }
                    Some(_) => {}
                }
            }
        }
    }
}

fn still_awaited(
    snapshot: &Snapshot,
    segment: &Segment,
    domain: &Domain,
    members: &ImexMembers,
    wanted: usize,
) -> Option<WaitReason> {
    let off_fabric = segment.placed.iter().filter_map(|it| it.node).filter(|node| node.is_off_fabric());
    let joined =
        members.iter().flatten().count() + off_fabric.map(|node| node.id).collect::<BTreeSet<_>>().len();
    let why = match joined < wanted {
        true => format!(
            "only {joined} of {} joined: {}",
            counted(wanted, "node"),
            listed(members.iter().flatten())
        ),
        false => {
            let unready = unready_members(&snapshot.nodes, &domain.uid, members);
            unready.or_else(|| disconnected_members(&snapshot.nodes, members))?.message
        }
    };
    Some(WaitReason::new(Reason::WaitingForPeers, format!("{WAIT_FOR_PEERS} holds it back: {why}")))
}

/// How many nodes must have joined, or why waiting for them could never end.
fn nodes_to_await(snapshot: &Snapshot, segment: &Segment, domain: &Domain) -> Result<usize, String> {
    if snapshot.driver() == Driver::Nvidia {
        return Err("NVIDIA's plugin holds no Pod back for its peers".to_owned());
    }
    // The nodes that we choose run IMEX before their Pods exist, so they can always be waited for.
    if domain.is_ours && !segment.has_pods_placed_by(Chooser::Scheduler) {
        return Ok(0);
    }
    let (pods, wanted): (Vec<_>, _) = if domain.is_ours {
        let pods: Vec<_> = snapshot.annotated_pods(&segment.key).filter(|pod| pod.is_live()).collect();
        let annotated = pods
            .iter()
            .filter_map(|pod| Some(AnnotatedPod { pod, annotated: pod.annotated.as_ref()?, claim: None }));
        let size = size_of(snapshot, &Vec::from_iter(annotated));
        if !size.is_known && !pods.is_empty() {
            return Err(format!("the group's size is unknown; {SIZE} states it"));
        }
        (pods, size.expected)
    } else if domain.spec.num_nodes == 0 {
        return Err("the ComputeDomain has no numNodes to wait for".to_owned());
    } else {
        (
            snapshot.users(domain).map(|(_, pod)| pod).filter(|pod| pod.is_live()).collect(),
            domain.spec.num_nodes as usize,
        )
    };
    let workloads = pods.iter().filter_map(|pod| pod.workload());
    let mut owners = workloads.filter_map(|it| snapshot.owner(&segment.key.namespace, it));
    match owners.find(|owner| owner.is_staged).filter(|_| pods.len() < wanted) {
        Some(owner) => Err(format!(
            "it would deadlock: {} of {} exist, and the {} {} creates more only once these run",
            pods.len(),
            counted(wanted, "Pod"),
            owner.id.kind,
            owner.id.name
        )),
        None => Ok(wanted),
    }
}

/// Without the nodes that have only terminating Pods. One that is dead would be waited for in vain.
fn staying(all: &[&Decision], entry: &LedgerDomain) -> Vec<String> {
    let is_going = |name: &str| {
        let mut pods = placed_on(all, name).peekable();
        pods.peek().is_some() && pods.all(|pod| !pod.is_live())
    };
    entry.active().filter(|member| !is_going(&member.node)).map(|member| member.node.clone()).collect()
}
