//! Whether a domain's members reach each other, and the barrier that waits for that.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::names::annotation::{SIZE, WAIT_FOR_PEERS};
use cliquet_api::resources::LedgerDomain;

use super::Topic;
use super::group::{Chooser, Group, Member};
use super::notices::{Obstacle, counted, listed};
use super::round::Round;
use super::sizing::size;
use crate::cluster::Host;
use crate::model::{Domain, Kind, Pod};

/// The nodes of a domain, by clique. Each clique is an IMEX domain of its own.
pub(super) type Members = Vec<Vec<String>>;

impl<'a> Round<'a> {
    /// The members whose IMEX does not serve the domain.
    pub fn unready(&self, uid: &str, members: &Members) -> Option<Obstacle> {
        let fault = |node: &String| match self.cluster.hosts.get(node) {
            Some(host) => host.imex_fault(uid),
            None => Some("the node is gone".to_owned()),
        };
        let (doubts, faults): (Vec<_>, Vec<_>) = (members.iter().flatten())
            .filter_map(|node| Some((node, fault(node)?)))
            .partition(|(node, _)| self.cluster.hosts.get(node).is_some_and(Host::is_in_doubt));
        let not_ready =
            on_nodes(&faults).map(|it| Obstacle::new("ImexNotReady", format!("IMEX is not ready on {it}")));
        not_ready.or_else(|| {
            Some(Obstacle::new("ImexUnknown", format!("IMEX's state is unknown on {}", on_nodes(&doubts)?)))
        })
    }

    /// The connections that the members do not vouch for. The node that has part in the most is at fault.
    pub fn disconnected(&self, members: &Members) -> Option<Obstacle> {
        let (mut blame, mut gaps) = (BTreeMap::<_, usize>::new(), Vec::new());
        let mut doubts = Vec::new();
        for (node, clique) in members.iter().flat_map(|clique| clique.iter().map(move |node| (node, clique)))
        {
            let status = self.cluster.hosts.get(node).and_then(|host| host.fabric.as_ref());
            if status.is_some_and(|status| status.imex.host_managed) {
                continue;
            }
            if let Some(doubt) = status.and_then(|status| status.imex.peer_doubt()) {
                doubts.push((node, doubt.to_owned()));
                continue;
            }
            let connected = status.map_or(&[][..], |status| &status.imex.connected);
            let missing: Vec<_> =
                clique.iter().filter(|peer| *peer != node && !connected.contains(peer)).collect();
            missing.iter().flat_map(|peer| [node, peer]).for_each(|end| *blame.entry(end).or_default() += 1);
            gaps.extend((!missing.is_empty()).then(|| format!("{node} does not reach {}", listed(missing))));
        }
        let Some(&most) = blame.values().max() else {
            return Some(Obstacle::new(
                "PeersUnknown",
                format!("the connections are unknown on {}", on_nodes(&doubts)?),
            ));
        };
        let culprits = listed(blame.into_iter().filter(|(_, count)| *count == most).map(|(node, _)| node));
        gaps.truncate(4);
        Some(Obstacle::new(
            "PeersUnreachable",
            format!("connections are missing at {culprits}: {}", gaps.join("; ")),
        ))
    }

    /// Sets the barrier in the same write that enters a member, so that no Pod slips through.
    pub fn keep_barrier(&mut self, group: &mut Group<'a>) {
        let Some(domain) = group.domain else { return };
        let (cluster, uid) = (self.cluster, &domain.meta.uid);
        let is_asked = domain.waits_for_peers == Ok(true)
            || (domain.is_ours && cluster.members(&group.key).any(asks_to_wait));
        if let Err(error) = &domain.waits_for_peers {
            let refusal = Obstacle::new("NotWaitingForPeers", error.to_string());
            self.plan.notices.push(refusal.about(Kind::ComputeDomain, &domain.meta, Topic::Barrier));
        }
        let (cliques, mut awaited) = (self.cliques_of(group), None);
        if is_asked {
            let entries = cliques.iter().filter_map(|clique| self.ledgers.get(clique)?.domain(uid));
            let members: Members = entries.map(|entry| staying(group, entry)).collect();
            match self.nodes_to_await(group, domain) {
                Ok(wanted) => {
                    (group.barrier, awaited) = (self.awaited(group, &members, wanted), Some(members.concat()))
                }
                Err(why) => self.turn_down(group, domain, &why),
            }
        }
        for clique in cliques {
            let entries = self.ledgers.get_mut(clique).into_iter().flat_map(|draft| &mut draft.domains);
            for entry in entries.filter(|entry| entry.uid == *uid) {
                entry.awaits_peers = group.barrier.is_some();
                for member in &mut entry.members {
                    match &awaited {
                        None => member.connected_run = None,
                        Some(nodes) if group.barrier.is_none() && nodes.contains(&member.node) => {
                            let status =
                                cluster.hosts.get(&member.node).and_then(|host| host.fabric.as_ref());
                            member.connected_run = status.and_then(|status| status.imex.since.clone());
                        }
                        Some(_) => {}
                    }
                }
            }
        }
    }

    fn awaited(&self, group: &Group, members: &Members, wanted: usize) -> Option<Obstacle> {
        let apart = group
            .anchors
            .iter()
            .filter(|it| self.cluster.hosts.get(it.node).is_some_and(|it| it.is_off_fabric()));
        let joined =
            members.iter().flatten().count() + apart.map(|it| it.node).collect::<BTreeSet<_>>().len();
        let why = match joined < wanted {
            true => format!(
                "only {joined} of {} joined: {}",
                counted(wanted, "node"),
                listed(members.iter().flatten())
            ),
            false => self.unready(group.uid(), members).or_else(|| self.disconnected(members))?.message,
        };
        Some(Obstacle::new("WaitingForPeers", format!("{WAIT_FOR_PEERS} holds it back: {why}")))
    }

    /// How many nodes must have joined, or why waiting for them could never end.
    fn nodes_to_await(&self, group: &Group<'a>, domain: &Domain) -> Result<usize, String> {
        // The nodes that we choose run IMEX before their Pods exist, so they can always be waited for.
        if domain.is_ours && group.anchors.iter().all(|anchor| anchor.chooser != Chooser::Scheduler) {
            return Ok(0);
        }
        let is_live = |pod: &&Pod| !pod.meta.is_deleting;
        let (pods, wanted): (Vec<_>, _) = if domain.is_ours {
            let pods: Vec<_> = self.cluster.members(&group.key).filter(is_live).collect();
            let members: Vec<_> = pods
                .iter()
                .filter_map(|pod| Some(Member { pod, enrolment: pod.enrolment.as_ref()?, claim: None }))
                .collect();
            let size = size(self.cluster, &members);
            if !size.is_known && !members.is_empty() {
                return Err(format!("the group's size is unknown; {SIZE} states it"));
            }
            (pods, size.expected)
        } else if domain.spec.num_nodes == 0 {
            return Err("the ComputeDomain has no numNodes to wait for".to_owned());
        } else {
            (
                self.cluster.users(domain).map(|(_, pod)| pod).filter(is_live).collect(),
                domain.spec.num_nodes as usize,
            )
        };
        let workloads = pods.iter().filter_map(|pod| pod.workload());
        let mut owners =
            workloads.filter_map(|it| self.cluster.owner(&group.key.namespace, &it.kind, &it.name));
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

    fn turn_down(&mut self, group: &Group, domain: &Domain, why: &str) {
        let refusal =
            Obstacle::new("NotWaitingForPeers", format!("{WAIT_FOR_PEERS} is turned down, because {why}"));
        let pending = group.anchors.iter().filter(|it| it.pod.is_pending).map(|it| (Kind::Pod, &it.pod.meta));
        let told = pending.chain([(Kind::ComputeDomain, &domain.meta)]);
        self.plan.notices.extend(told.map(|(kind, meta)| refusal.about(kind, meta, Topic::Barrier)));
    }
}

/// The nodes' names, and the reason of the first.
fn on_nodes(reasons: &[(&String, String)]) -> Option<String> {
    let (first, why) = reasons.first()?;
    Some(format!("{}; {first}: {why}", listed(reasons.iter().map(|(node, _)| node))))
}

fn asks_to_wait(pod: &Pod) -> bool {
    pod.enrolment.as_ref().is_some_and(|enrolment| enrolment.intent.waits_for_peers)
}

/// Without the nodes that have only terminating Pods. One that is dead would be waited for in vain.
fn staying(group: &Group, entry: &LedgerDomain) -> Vec<String> {
    let is_going = |node: &str| {
        let mut pods = group.anchors.iter().filter(|anchor| anchor.node == node).peekable();
        pods.peek().is_some() && pods.all(|anchor| anchor.pod.meta.is_deleting)
    };
    entry.active().filter(|member| !is_going(&member.node)).map(|member| member.node.clone()).collect()
}
