//! A ComputeDomain's status.

use std::collections::BTreeMap;
use std::time::Duration;

use cliquet_api::resources::{ComputeDomainStatus, DomainNode, Readiness};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::group::Group;
use super::notices::{Obstacle, counted, listed, placed};
use super::nvidia::MIGRATING;
use super::peers::Members;
use super::round::Round;
use super::writes;
use crate::model::{Domain, Kind};

/// Nodes become ready one by one, and a write for each would tell no one anything.
const PASSING: Duration = Duration::from_millis(500);

impl<'a> Round<'a> {
    pub fn keep_status(&mut self, group: &mut Group<'a>) {
        let Some(domain) = group.domain else { return };
        let (stored, wanted) = (domain.status.as_ref(), self.status(group, domain));
        self.time_milestones(
            group,
            wanted
                .conditions
                .get(3)
                .is_some_and(|peers| peers.status == "True" || peers.reason == "HostManaged"),
        );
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

    fn inherited_status(&self, domain: &Domain, nodes: Vec<DomainNode>) -> ComputeDomainStatus {
        let ready = nodes.iter().filter(|node| node.status == Readiness::Ready).count();
        let wanted = nodes.len().max(domain.spec.num_nodes as usize);
        let message = format!(
            "NVIDIA's daemons serve it until its Pods end, and are ready on {ready} of {}",
            counted(wanted, "node")
        );
        let problem = (ready < wanted).then(|| Obstacle::new(MIGRATING, &message));
        let status = if problem.is_none() { Readiness::Ready } else { Readiness::NotReady };
        ComputeDomainStatus {
            status,
            nodes,
            conditions: vec![self.condition(domain, "Ready", problem, &message)],
        }
    }

    fn status(&self, group: &Group<'a>, domain: &Domain) -> ComputeDomainStatus {
        let inherited = self.nvidia_nodes(group, domain);
        if !inherited.is_empty() {
            return self.inherited_status(domain, inherited);
        }
        let (nodes, uid) = (self.nodes(group, domain), &domain.meta.uid);
        let entries = self.cluster.ledgers_of(&group.key).filter_map(|ledger| ledger.spec.domain(uid));
        let members: Members =
            entries.map(|entry| entry.active().map(|it| it.node.clone()).collect()).collect();
        let empty = nodes.is_empty().then(|| Obstacle::new("NoPods", "no Pod holds a node"));
        let (unready, wanted) =
            (self.unready(uid, &members), domain.spec.num_nodes.max(domain.is_ours.into()));
        let too_few = (nodes.len() < wanted as usize).then(|| {
            let joined = format!("{} of {} joined", nodes.len(), counted(wanted, "node"));
            let own = empty
                .clone()
                .filter(|_| domain.is_ours)
                .unwrap_or_else(|| Obstacle::new("TooFewNodes", joined));
            group.obstacle.clone().unwrap_or(own)
        });
        let taken = group.obstacle.clone().filter(|obstacle| obstacle.reason == "TemplateTaken");
        let (split, apart) = (self.split(group, domain), off_fabric(&nodes));
        let promised_nvlink = split.clone().or(apart.clone().filter(|_| domain.is_ours));
        let problem = unready.clone().or(promised_nvlink).or(too_few.clone()).or(taken);
        let status = if problem.is_none() { Readiness::Ready } else { Readiness::NotReady };

        let (count, unready) = (counted(nodes.len(), "node"), unready.or(apart.clone()).or(empty.clone()));
        let serving = format!("IMEX is ready on {count}");
        let waiting = group.obstacle.as_ref().map(|obstacle| format!("; a Pod waits: {}", obstacle.message));
        let cut_off = unready.clone().or(split).or_else(|| self.disconnected(&members));
        let conditions = vec![
            match apart.filter(|_| problem.is_none()) {
                // A hand-written domain is Ready there, as under NVIDIA's driver.
                Some(apart) => self.dated(domain, "Ready", "True", apart),
                None => self.condition(
                    domain,
                    "Ready",
                    problem,
                    &(serving.clone() + &waiting.unwrap_or_default()),
                ),
            },
            self.condition(
                domain,
                "Placed",
                group.obstacle.clone().or(too_few).or(empty),
                &format!("it holds {count}"),
            ),
            self.condition(domain, "IMEXReady", unready, &serving),
            self.peers_condition(domain, &members, cut_off),
        ];
        ComputeDomainStatus { status, nodes, conditions }
    }

    fn peers_condition(&self, domain: &Domain, members: &Members, problem: Option<Obstacle>) -> Condition {
        let mut statuses =
            members.iter().flatten().filter_map(|node| self.cluster.hosts.get(node)?.fabric.as_ref());
        if problem.is_none() && statuses.any(|status| status.imex.host_managed) {
            let why = Obstacle::new(
                "HostManaged",
                "the hosts' own IMEX has a node list that Cliquet does not know",
            );
            return self.dated(domain, "PeersConnected", "Unknown", why);
        }
        self.condition(domain, "PeersConnected", problem, "each node reaches every other in its clique")
    }

    fn nodes(&self, group: &Group, domain: &Domain) -> Vec<DomainNode> {
        let mut nodes = BTreeMap::new();
        for ledger in self.cluster.ledgers_of(&group.key) {
            for member in ledger.spec.domain(&domain.meta.uid).into_iter().flat_map(|entry| entry.active()) {
                let host = self.cluster.hosts.get(&member.node);
                let is_ready = host.is_some_and(|host| host.imex_fault(&domain.meta.uid).is_none());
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
            let status = if domain.is_ours { Readiness::NotReady } else { Readiness::Ready };
            nodes.insert(&host.name, DomainNode { name, ip_address, clique_id, index: -1, status });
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
        let status = match problem.as_ref().map(|problem| problem.reason) {
            None => "True",
            Some("ImexUnknown" | "PeersUnknown") => "Unknown",
            Some(_) => "False",
        };
        self.dated(domain, kind, status, problem.unwrap_or_else(|| Obstacle::new(kind, otherwise)))
    }

    fn dated(
        &self,
        domain: &Domain,
        kind: &str,
        status: &str,
        Obstacle { reason, message }: Obstacle,
    ) -> Condition {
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

fn off_fabric(nodes: &[DomainNode]) -> Option<Obstacle> {
    let names: Vec<_> =
        nodes.iter().filter(|node| node.clique_id.is_empty()).map(|node| &node.name).collect();
    (!names.is_empty()).then(|| {
        Obstacle::new(
            "NoFabric",
            format!("there is no NVLink fabric, and so no channel, on {}", listed(names)),
        )
    })
}
