//! The whole fabric at a glance, for `kubectl cliquet status` and the metrics.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cliquet_api::names::DRAINED;
use cliquet_api::reason::Reason;
use cliquet_api::resources::Isolation;
use jiff::Timestamp;
use serde::Serialize;

use super::ailments::AilingGroup;
use super::holdings::{Holdings, holdings};
use crate::gang::{assemble, domains_with, still_on_nvidias_daemons};
use crate::model::{CliqueId, DOMAINS, Key, Pod, Supply};
use crate::placement::{Network, branch_of};
use crate::settings::Settings;
use crate::snapshot::{Fault, NodeInfo, NodeProblem, Snapshot};

/// The fabric and its queue.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// The labels of the network above the rack, widest first.
    pub network_levels: Vec<String>,
    /// By id.
    pub cliques: Vec<CliqueView>,
    /// The nodes that run the plugin, but are in no clique.
    pub outside: Vec<NodeView>,
    /// The most nodes that one new group could have now, if it tolerates every taint of the administrator's.
    pub largest_group: Room,
    /// The same for a group of small Pods, which may be in another clique.
    pub most_gpus: Room,
    /// By priority, then age.
    pub queue: Vec<WaitingGroup>,
    /// What each namespace has, if anything. Only [`Self::with_holdings`] fills it.
    pub namespaces: BTreeMap<String, Holdings>,
    /// Those that are stranded, split or shut out. It is left empty for the caller to fill.
    pub ailing: Vec<AilingGroup>,
}

/// One clique.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CliqueView {
    /// Its id.
    pub id: String,
    /// Its value of each of the network's labels.
    pub network: Vec<Option<String>>,
    /// The isolation in force.
    pub isolation: Isolation,
    /// The one that it takes once it is empty, if that is another.
    pub pending_isolation: Option<Isolation>,
    /// By name.
    pub nodes: Vec<NodeView>,
}

/// What a node is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeUse {
    /// All its GPUs are free.
    #[default]
    Free,
    /// It has Pods of a domain.
    Domain,
    /// It is kept for a group's Pods to come, or as a spare.
    Reserved,
    /// Pods of no domain have some of its GPUs.
    Busy,
    /// It takes no groups.
    Sick,
}

/// One node.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeView {
    /// Its name.
    pub name: String,
    /// What it is doing.
    pub state: NodeUse,
    /// The domains that hold it or that it is kept for, as `namespace/name`.
    pub domains: Vec<String>,
    /// Why it is sick.
    pub problem: Option<String>,
    /// Whether that is a fault, and not a cordon, a pause or a model without a fabric.
    pub is_broken: bool,
    /// How many GPUs it has.
    pub gpus: i64,
    /// Those that a new group could have.
    pub free_gpus: i64,
    /// Those that are idle, and closed to other groups because a domain has the node.
    pub stranded_gpus: i64,
}

/// What is free in one clique.
#[derive(Debug, Default, Serialize)]
pub struct Room {
    /// The clique.
    pub clique: String,
    /// Its wholly free nodes.
    pub nodes: usize,
    /// Its free GPUs, on those nodes and others.
    pub gpus: i64,
}

/// A gang with Pods that have our gate.
#[derive(Debug, Default, Serialize)]
pub struct WaitingGroup {
    /// Its namespace.
    pub namespace: String,
    /// The first of its domains with such Pods.
    pub domain: String,
    /// Its workload, if it has several such domains.
    pub workload: Option<String>,
    /// How many it has.
    pub segments: usize,
    /// How many such Pods it has.
    pub pods: usize,
    /// The lowest of their priorities.
    pub priority: i32,
    /// When the first was created.
    pub since: Timestamp,
    /// Why they wait, as the allocator last wrote it. Empty if it has not yet.
    pub reason: String,
    /// The same in a sentence.
    pub message: String,
}

impl CliqueView {
    /// What is free in it.
    pub fn room(&self) -> Room {
        let nodes = self.nodes.iter().filter(|node| node.state == NodeUse::Free && node.gpus > 0).count();
        Room { clique: self.id.clone(), nodes, gpus: self.nodes.iter().map(|node| node.free_gpus).sum() }
    }
}

impl Overview {
    /// Its cost grows with the cluster, so it is no part of a plan.
    pub fn of(snapshot: &Snapshot, settings: &Settings) -> Self {
        let levels = Network::of(snapshot, settings).levels;
        let clique = |id: &CliqueId| CliqueView {
            id: id.to_string(),
            network: levels.iter().map(|key| branch_of(snapshot, id, key).map(str::to_owned)).collect(),
            isolation: snapshot.ledger(id).map(|ledger| ledger.spec.isolation()).unwrap_or_default(),
            pending_isolation: snapshot
                .ledger(id)
                .and_then(|ledger| ledger.status.as_ref()?.pending_isolation),
            nodes: snapshot.nodes.in_clique(id).map(|node| node_view(snapshot, node)).collect(),
        };
        let cliques: Vec<_> = snapshot.nodes.cliques.keys().map(clique).collect();
        let outside = snapshot
            .nodes
            .all()
            .filter(|node| (node.fabric.is_some() || node.channel_offers > 0) && node.clique.is_none());
        let mut outside: Vec<_> = outside.map(|node| node_view(snapshot, node)).collect();
        outside.sort_by(|one, other| one.name.cmp(&other.name));
        let largest =
            cliques.iter().map(CliqueView::room).min_by_key(|room| Reverse((room.nodes, room.gpus)));
        let most_gpus = cliques
            .iter()
            .map(CliqueView::room)
            .min_by_key(|room| Reverse((room.gpus, room.nodes)))
            .unwrap_or_default();
        let mut queue = waiting_gangs(snapshot, settings);
        queue.sort_by_cached_key(|it| {
            (Reverse(it.priority), it.since, it.namespace.clone(), it.domain.clone())
        });
        let network_levels = levels.into_iter().map(str::to_owned).collect();
        Self {
            network_levels,
            cliques,
            outside,
            largest_group: largest.unwrap_or_default(),
            most_gpus,
            namespaces: BTreeMap::new(),
            queue,
            ailing: Vec::new(),
        }
    }

    /// The same with what each namespace has at this time.
    pub fn with_holdings(self, snapshot: &Snapshot, now: Timestamp) -> Self {
        let namespaces = holdings(snapshot, self.queue.iter().map(|it| it.namespace.as_str()), now);
        Self { namespaces, ..self }
    }

    /// The nodes of all cliques.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeView> {
        self.cliques.iter().flat_map(|clique| &clique.nodes)
    }
}

fn node_view(snapshot: &Snapshot, node: &NodeInfo) -> NodeView {
    let (gpus, idle) = (node.supply().map_or(0, Supply::gpus), snapshot.free_gpus(node));
    let mut domains: Vec<_> = node.holders.iter().map(|holder| holder.domain.to_string()).collect();
    let of_nvidia =
        node.nvidia_domain().filter(|_| domains.is_empty()).and_then(|uid| snapshot.domain_by_uid(uid));
    domains.extend(of_nvidia.map(|domain| domain.meta.key.to_string()));
    let is_served = !domains.is_empty();
    if !is_served {
        let idle_spare = node.spare.as_ref().filter(|_| idle == gpus).map(|it| &*it.domain);
        let saved_for = node.tainted_for().or(idle_spare).and_then(|uid| snapshot.domain_by_uid(uid));
        domains.extend(saved_for.map(|domain| domain.meta.key.to_string()));
    }
    let has_domain_pods = node.pods().any(|pod| snapshot.domain_key_of(pod).is_some());
    let problem = node.sickness().map(|problem| match node.fault() {
        Some(Fault::Reported(rule)) if problem == NodeProblem::Reported => format!("{problem} by the {rule}"),
        _ => problem.to_string(),
    });
    let problem =
        problem.or_else(|| (node.tainted_for() == Some(DRAINED)).then(|| "being drained".to_owned()));
    let state = match problem {
        Some(_) => NodeUse::Sick,
        None if has_domain_pods && is_served => NodeUse::Domain,
        None if !domains.is_empty() => NodeUse::Reserved,
        None if idle < gpus || node.problem.is_some() => NodeUse::Busy,
        None => NodeUse::Free,
    };
    let is_open = node.problem_for(None).is_none()
        && node.tainted_for().is_none()
        && node.spare.is_none()
        && node.unlisted_domain.is_none()
        && !node.is_closed_to(None);
    let detail = node.fabric.iter().flat_map(|it| &it.conditions).find(|it| !it.message.is_empty());
    let detail = detail.map(|condition| format!(": {}", condition.message)).unwrap_or_default();
    NodeView {
        name: node.name.clone(),
        state,
        domains,
        problem: problem.map(|problem| format!("{problem}{detail}")),
        is_broken: node.is_broken(),
        gpus,
        free_gpus: if is_open { idle } else { 0 },
        stranded_gpus: if state == NodeUse::Domain && !is_open { idle } else { 0 },
    }
}

fn waiting_gangs(snapshot: &Snapshot, settings: &Settings) -> Vec<WaitingGroup> {
    let mut left = BTreeMap::from_iter(
        snapshot.joined_domains().filter_map(|key| Some((key, waiting_group(snapshot, settings, key)?))),
    );
    let mut gangs = Vec::new();
    while let Some((key, mut gang)) = left.pop_first() {
        for other in domains_with(snapshot, settings, key).iter().filter_map(|key| left.remove(key)) {
            (gang.segments, gang.pods) = (gang.segments + 1, gang.pods + other.pods);
            (gang.priority, gang.since) = (gang.priority.min(other.priority), gang.since.min(other.since));
            if gang.reason.is_empty() || other.reason.parse() == Ok(Reason::WriteRefused) {
                (gang.reason, gang.message) = (other.reason, other.message);
            }
        }
        let workload = snapshot.annotated_pods(key).find_map(Pod::workload).filter(|_| gang.segments > 1);
        gangs.push(WaitingGroup { workload: workload.map(|it| format!("{} {}", it.kind, it.name)), ..gang });
    }
    gangs
}

fn waiting_group(snapshot: &Snapshot, settings: &Settings, key: &Key) -> Option<WaitingGroup> {
    let is_ours = |pod: &&Pod| {
        pod.is_live() && pod.annotated.as_ref().is_some_and(|it| it.awaits_release() && !it.has_other_gates)
    };
    let pods: Vec<_> = snapshot.annotated_pods(key).filter(is_ours).collect();
    pods.first()?;
    let (reason, message) = stored_wait(snapshot, key)
        .or_else(|| wait_for_domain_quota(snapshot, key))
        .or_else(|| wait_without_domain(snapshot, settings, key))
        .unwrap_or_default();
    Some(WaitingGroup {
        since: pods.iter().map(|pod| pod.created).min()?,
        priority: pods.iter().map(|pod| pod.priority).min()?,
        namespace: key.namespace.clone(),
        domain: key.name.clone(),
        workload: None,
        segments: 1,
        pods: pods.len(),
        reason,
        message,
    })
}

fn stored_wait(snapshot: &Snapshot, key: &Key) -> Option<(String, String)> {
    let domain = snapshot.domain(key)?;
    let noted = domain.waiting_note.as_ref().and_then(|note| note.split_once(": "));
    let mut conditions = domain.status.iter().flat_map(|it| &it.conditions);
    let placed = conditions
        .find(|it| it.type_ == "Placed" && it.status == "False" && it.reason.parse() != Ok(Reason::NoPods));
    let inherited =
        || still_on_nvidias_daemons(snapshot, domain).map(|it| (it.reason.to_string(), it.message));
    let stored = noted.or(placed.map(|it| (&*it.reason, &*it.message)));
    stored.map(|(reason, message)| (reason.to_owned(), message.to_owned())).or_else(inherited)
}

/// A ComputeDomain that is refused cannot say so itself.
fn wait_for_domain_quota(snapshot: &Snapshot, key: &Key) -> Option<(String, String)> {
    (!key.name.is_empty() && snapshot.domain(key).is_none()).then_some(())?;
    let mut limits = snapshot
        .quotas_in(&key.namespace)
        .into_iter()
        .filter_map(|it| Some((&it.name, it.limits.get(DOMAINS)?)));
    let (quota, limit) = limits.find(|(_, limit)| limit.left() == 0)?;
    let message = format!(
        "cannot create the ComputeDomain {}: the ResourceQuota {quota} limits {DOMAINS} to {}; raise that, or end another domain's Pods",
        key.name, limit.hard
    );
    Some((Reason::WriteRefused.to_string(), message))
}

/// Pods whose domain is not known have no object on which the allocator could say why.
fn wait_without_domain(snapshot: &Snapshot, settings: &Settings, key: &Key) -> Option<(String, String)> {
    let gangs = key.name.is_empty().then(|| assemble(snapshot, settings, [key.clone()]))?;
    let (_, wait) = gangs.first()?.segments[0].blocked.first()?;
    Some((wait.reason.to_string(), wait.message.clone()))
}
