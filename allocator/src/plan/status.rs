//! A ComputeDomain's status.

use std::collections::BTreeMap;
use std::time::Duration;

use cliquet_api::resources::{ComputeDomainStatus, DomainNode, ImexState, ImexStatus, Readiness};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::group::Group;
use super::notices::{Obstacle, counted, listed, placed};
use super::round::Round;
use super::writes;
use crate::model::{Domain, Kind};

/// Nodes become ready one by one, and a write for each would tell no one anything.
const PASSING: Duration = Duration::from_millis(500);

impl<'a> Round<'a> {
    pub fn keep_status(&mut self, group: &mut Group<'a>) {
        let Some(domain) = group.domain else { return };
        let (stored, wanted) = (domain.status.as_ref(), self.status(group, domain));
        // NVIDIA's CRD drops conditions, and writing them again would never end.
        let is_current = stored.is_some_and(|stored| {
            (stored.status, &stored.nodes) == (wanted.status, &wanted.nodes)
                && (stored.conditions.is_empty() || stored.conditions == wanted.conditions)
        });
        if is_current || group.writes.iter().any(|write| write.kind == Kind::ComputeDomain) {
            return;
        }
        let turns_ready =
            wanted.status == Readiness::Ready && stored.is_none_or(|it| it.status != wanted.status);
        if turns_ready || group.memory.timers.has_held(&format!("status {}", domain.meta.version), PASSING) {
            group.writes.push(writes::set_status(domain, &wanted));
        }
        if turns_ready && group.obstacle.is_none() {
            self.plan.notices.push(placed(
                Kind::ComputeDomain,
                &domain.meta,
                wanted.conditions[0].message.clone(),
            ));
        }
    }

    fn imex(&self, node: &str) -> Option<&'a ImexStatus> {
        self.cluster.hosts.get(node)?.fabric.as_ref().map(|status| &status.imex)
    }

    fn status(&self, group: &Group, domain: &Domain) -> ComputeDomainStatus {
        let nodes = self.nodes(group, domain);
        let unready: Vec<_> =
            nodes.iter().filter(|node| node.status != Readiness::Ready).map(|it| &it.name).collect();
        let wanted = domain.spec.num_nodes.max(domain.is_ours.into());
        let problem = if let Some(first) = unready.first() {
            let is_up = self
                .cluster
                .hosts
                .get(first)
                .and_then(|host| host.node.as_ref())
                .is_some_and(|it| it.is_ready);
            let why = self.imex(first).filter(|_| is_up).map_or("the node is not ready", |imex| &imex.reason);
            Some(Obstacle::new(
                "ImexNotReady",
                format!("IMEX is not ready on {}; {first}: {why}", listed(&unready)),
            ))
        } else if nodes.len() < wanted as usize {
            let message = format!("{} of {} joined", nodes.len(), counted(wanted, "node"));
            Some(group.obstacle.clone().unwrap_or_else(|| match domain.is_ours {
                true => Obstacle::new("NoPods", "no Pod holds a node"),
                false => Obstacle::new("TooFewNodes", message),
            }))
        } else {
            group.obstacle.clone().filter(|obstacle| obstacle.reason == "TemplateTaken")
        };
        let cut_off = nodes.iter().filter_map(|node| {
            let imex = self
                .imex(&node.name)
                .filter(|imex| imex.domain == domain.meta.uid && !imex.unreachable.is_empty())?;
            Some(format!("{} does not reach {}", node.name, listed(&imex.unreachable)))
        });
        let cut_off = Some(cut_off.take(4).collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty());
        let mut ready = format!("IMEX is ready on {}", counted(nodes.len(), "node"));
        ready.extend(group.obstacle.as_ref().map(|obstacle| format!("; a Pod waits: {}", obstacle.message)));
        let status = if problem.is_none() { Readiness::Ready } else { Readiness::NotReady };
        let cut_off = cut_off.map(|message| Obstacle::new("PeersUnreachable", message));
        let conditions = vec![
            self.condition(domain, "Ready", problem, &ready),
            self.condition(domain, "PeersConnected", cut_off, "no node reports an unreachable peer"),
        ];
        ComputeDomainStatus { status, nodes, conditions }
    }

    fn nodes(&self, group: &Group, domain: &Domain) -> Vec<DomainNode> {
        let mut nodes = BTreeMap::new();
        for ledger in self.cluster.ledgers_of(&group.key) {
            for member in ledger.spec.domain(&domain.meta.uid).into_iter().flat_map(|entry| entry.active()) {
                let is_up = self
                    .cluster
                    .hosts
                    .get(&member.node)
                    .and_then(|it| it.node.as_ref())
                    .is_some_and(|it| it.is_ready);
                let serves =
                    |imex: &ImexStatus| imex.state == ImexState::Ready && imex.domain == domain.meta.uid;
                let is_ready = is_up && self.imex(&member.node).is_some_and(serves);
                nodes.insert(
                    member.node.as_str(),
                    DomainNode {
                        name: member.node.clone(),
                        ip_address: member.address.clone(),
                        clique_id: ledger.meta.key.name.clone(),
                        index: member.slot.try_into().unwrap_or(i32::MAX),
                        status: if is_ready { Readiness::Ready } else { Readiness::NotReady },
                    },
                );
            }
        }
        let hosts = group.anchors.iter().filter_map(|anchor| self.cluster.hosts.get(anchor.node));
        for host in hosts.filter(|host| host.is_off_fabric()) {
            let ip_address = host.fabric.as_ref().map(|status| status.address.clone()).unwrap_or_default();
            let (name, clique_id) = (host.name.clone(), String::new());
            nodes.insert(
                &host.name,
                DomainNode { name, ip_address, clique_id, index: -1, status: Readiness::Ready },
            );
        }
        nodes.into_values().collect()
    }

    fn condition(
        &self,
        domain: &Domain,
        kind: &'static str,
        problem: Option<Obstacle>,
        otherwise: &str,
    ) -> Condition {
        let status = if problem.is_none() { "True" } else { "False" };
        let Obstacle { reason, message } = problem.unwrap_or_else(|| Obstacle::new(kind, otherwise));
        let mut stored = domain.status.iter().flat_map(|status| &status.conditions);
        let since = stored
            .find(|it| it.type_ == kind && it.status == status)
            .map(|it| it.last_transition_time.clone());
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            last_transition_time: since.unwrap_or(Time(self.now)),
            observed_generation: None,
        }
    }
}
