//! A ComputeDomain's status.

use std::collections::BTreeMap;
use std::time::Duration;

use cliquet_api::driver::Driver;
use cliquet_api::names::label;
use cliquet_api::reason::Reason;
use cliquet_api::resources::{ComputeDomainStatus, DomainNode, Readiness};
use cliquet_api::words::{counted, listed};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::Event;
use super::memory::Timer;
use super::trouble::word_trouble;
use crate::gang::{Segment, Shortfall, running_apart};
use crate::model::{Domain, Kind, Pod};
use crate::schedule::{Decision, PartialGang, Trouble};
use crate::snapshot::{ImexMembers, Snapshot, disconnected_members, unready_members};
use crate::timers::Timers;
use crate::wait::WaitReason;
use crate::writes::{Write, domains};

/// Nodes become ready one by one, and a write for each would tell no one anything.
const PASSING: Duration = Duration::from_millis(500);

pub(super) struct StatusUpdate {
    pub write: Option<Write>,
    /// The news that it has turned Ready.
    pub event: Option<Event>,
    /// Whether its members reach each other, as far as that can be known.
    pub is_formed: bool,
}

/// `wait` is why its Pods wait.
pub(super) fn keep_status(
    snapshot: &Snapshot,
    decision: &Decision,
    domain: &Domain,
    wait: Option<&WaitReason>,
    may_write: bool,
    timers: &mut Timers<Timer>,
) -> StatusUpdate {
    let (stored, conditions) = (domain.status.as_ref(), Conditions { domain, now: timers.now() });
    if snapshot.driver() == Driver::Nvidia {
        let write = may_write.then(|| keep_note(snapshot, domain, wait, timers)).flatten();
        return StatusUpdate { write, event: None, is_formed: false };
    }
    let (wanted, is_formed) = match nodes_of_nvidia(snapshot, domain) {
        nodes if nodes.is_empty() => own_status(snapshot, decision, &conditions, wait),
        nodes => (inherited_status(&conditions, nodes), false),
    };
    // NVIDIA's CRD drops conditions, and writing them again would never end.
    let is_current = stored.is_some_and(|stored| {
        (stored.status, &stored.nodes) == (wanted.status, &wanted.nodes)
            && (stored.conditions.is_empty() || stored.conditions == wanted.conditions)
    });
    if is_current || !may_write {
        let untold = wait.filter(|_| stored.is_some_and(|it| it.conditions.is_empty()));
        let write = may_write.then(|| keep_note(snapshot, domain, untold, timers)).flatten();
        return StatusUpdate { write, event: None, is_formed };
    }
    let turns_ready = wanted.status == Readiness::Ready && stored.is_none_or(|it| it.status != wanted.status);
    let is_due = turns_ready || timers.has_held(Timer::Status(domain.meta.version), PASSING);
    let news = || Event::placed(Kind::ComputeDomain, &domain.meta, &wanted.conditions[0].message);
    StatusUpdate {
        write: is_due.then(|| domains::set_status(domain, &wanted)),
        event: (turns_ready && wait.is_none()).then(news),
        is_formed,
    }
}

/// Where the status is NVIDIA's or drops conditions, an annotation says why gated Pods wait.
fn keep_note(
    snapshot: &Snapshot,
    domain: &Domain,
    wait: Option<&WaitReason>,
    timers: &mut Timers<Timer>,
) -> Option<Write> {
    let wait = wait.filter(|_| snapshot.annotated_pods(&domain.meta.key).any(Pod::awaits_release));
    let note = wait.map(|wait| format!("{}: {}", wait.reason, wait.message));
    (note != domain.waiting_note && timers.has_held(Timer::Status(domain.meta.version), PASSING))
        .then(|| domains::set_waiting_note(domain, note.as_deref()))
}

fn readiness(is_ready: bool) -> Readiness {
    if is_ready { Readiness::Ready } else { Readiness::NotReady }
}

/// The entries for nodes that NVIDIA's daemons serve, kept as true as those daemons' Pods tell.
fn nodes_of_nvidia(snapshot: &Snapshot, domain: &Domain) -> Vec<DomainNode> {
    let stored = || domain.status.iter().flat_map(|status| &status.nodes);
    let entries = snapshot.inherited_nodes(&domain.uid).filter_map(|node| {
        let mut daemons =
            node.pods().filter(|pod| pod.requirements.labels.get(label::DOMAIN_UID) == Some(&domain.uid));
        let status = readiness(daemons.any(|pod| pod.is_ready));
        Some(DomainNode { status, ..stored().find(|entry| entry.name == node.name)?.clone() })
    });
    entries.collect()
}

fn inherited_status(conditions: &Conditions, nodes: Vec<DomainNode>) -> ComputeDomainStatus {
    let ready = nodes.iter().filter(|node| node.status == Readiness::Ready).count();
    let wanted = nodes.len().max(conditions.domain.spec.num_nodes as usize);
    let message = format!(
        "NVIDIA's daemons serve it until its Pods end, and are ready on {ready} of {}",
        counted(wanted, "node")
    );
    let problem = (ready < wanted).then(|| WaitReason::new(Reason::Migrating, &message));
    let conditions = vec![conditions.unless("Ready", problem.as_ref(), &message)];
    ComputeDomainStatus { status: readiness(problem.is_none()), nodes, conditions }
}

/// With whether it is formed.
fn own_status(
    snapshot: &Snapshot,
    decision: &Decision,
    conditions: &Conditions,
    wait: Option<&WaitReason>,
) -> (ComputeDomainStatus, bool) {
    let (domain, segment) = (conditions.domain, decision.segment);
    let nodes = own_nodes(snapshot, segment, domain);
    let entries = snapshot.ledgers_of(&domain.meta.key).filter_map(|ledger| ledger.spec.domain(&domain.uid));
    let members: ImexMembers =
        entries.map(|entry| entry.active().map(|it| it.node.clone()).collect()).collect();

    let empty = nodes.is_empty().then(|| WaitReason::new(Reason::NoPods, "no Pod holds a node"));
    let wanted = domain.spec.num_nodes.max(domain.is_ours.into());
    let too_few = (nodes.len() < wanted as usize).then(|| {
        let joined = || {
            WaitReason::new(
                Reason::TooFewNodes,
                format!("{} of {} joined", nodes.len(), counted(wanted, "node")),
            )
        };
        wait.or(empty.as_ref().filter(|_| domain.is_ours)).cloned().unwrap_or_else(joined)
    });
    let (unready, split, off_fabric) = (
        unready_members(&snapshot.nodes, &domain.uid, &members),
        running_apart(segment, domain),
        off_fabric(&nodes),
    );
    let [empty, too_few, unready, split, off_fabric] =
        [&empty, &too_few, &unready, &split, &off_fabric].map(Option::as_ref);
    let partial = decision.shortfall.map(|Shortfall { placed, expected }| {
        let message = format!("its group has {placed} of its {} on nodes", counted(expected, "Pod"));
        wait.cloned().unwrap_or_else(|| WaitReason::new(Reason::TooFewPods, message))
    });
    let partial_gang = decision.partial_gang.as_ref().map(|PartialGang { title, short, first }| {
        let message = format!(
            "the {title} lacks Pods in {short} of its {}, first in {first}",
            counted(decision.number.1, "segment")
        );
        WaitReason::new(Reason::PartialGang, message)
    });
    let lasting = wait.filter(|wait| matches!(wait.reason, Reason::TemplateTaken | Reason::Stranded));
    let trouble = decision.trouble.as_ref().map(|it| word_trouble(segment, it));
    let has_failed_node = matches!(decision.trouble, Some(Trouble::NodeFailed { .. }));
    let problem = unready
        .or(trouble.as_ref().filter(|_| has_failed_node))
        .or(split)
        .or(off_fabric.filter(|_| domain.is_ours))
        .or(too_few)
        .or(lasting)
        .or(partial.as_ref())
        .or(partial_gang.as_ref());

    let count = counted(nodes.len(), "node");
    let (serving, not_serving) = (format!("IMEX is ready on {count}"), unready.or(off_fabric).or(empty));
    let waiting = wait.map(|wait| format!("; a Pod waits: {}", wait.message)).unwrap_or_default();
    let cut_off = not_serving.or(split).cloned().or_else(|| disconnected_members(&snapshot.nodes, &members));
    let mut all = vec![
        match off_fabric.filter(|_| problem.is_none()) {
            // A hand-written domain is Ready there, as under NVIDIA's driver.
            Some(note) => conditions.dated("Ready", "True", note.reason, &note.message),
            None => conditions.unless("Ready", problem, &format!("{serving}{waiting}")),
        },
        conditions.unless(
            "Placed",
            wait.or(too_few).or(empty).or(partial.as_ref()),
            &format!("it holds {count}"),
        ),
        conditions.unless("IMEXReady", not_serving, &serving),
        peers_condition(snapshot, conditions, &members, cut_off.as_ref().or(partial.as_ref()).or(lasting)),
    ];
    all.extend(trouble.iter().map(|it| conditions.dated("Recovering", "True", it.reason, &it.message)));
    (ComputeDomainStatus { status: readiness(problem.is_none()), nodes, conditions: all }, cut_off.is_none())
}

fn peers_condition(
    snapshot: &Snapshot,
    conditions: &Conditions,
    members: &ImexMembers,
    problem: Option<&WaitReason>,
) -> Condition {
    let mut statuses = members.iter().flatten().filter_map(|name| snapshot.nodes.get(name)?.fabric.as_ref());
    if problem.is_none() && statuses.any(|status| status.imex.host_managed) {
        let message = "the hosts' own IMEX has a node list that Cliquet does not know";
        return conditions.dated("PeersConnected", "Unknown", Reason::HostManaged, message);
    }
    conditions.unless("PeersConnected", problem, "each node reaches every other in its clique")
}

fn own_nodes(snapshot: &Snapshot, segment: &Segment, domain: &Domain) -> Vec<DomainNode> {
    let mut entries = BTreeMap::new();
    for ledger in snapshot.ledgers_of(&domain.meta.key) {
        for member in ledger.spec.domain(&domain.uid).into_iter().flat_map(|entry| entry.active()) {
            let is_ready =
                snapshot.nodes.get(&member.node).is_some_and(|node| node.imex_fault(&domain.uid).is_none());
            let entry = DomainNode {
                name: member.node.clone(),
                ip_address: member.address.clone(),
                clique_id: ledger.clique.to_string(),
                index: member.slot.try_into().unwrap_or(i32::MAX),
                status: readiness(is_ready),
            };
            entries.insert(&member.node, entry);
        }
    }
    for node in segment.placed.iter().filter_map(|it| it.node).filter(|node| node.is_off_fabric()) {
        let ip_address = node.fabric.as_ref().map(|status| status.address.clone()).unwrap_or_default();
        let (name, clique_id, status) = (node.name.clone(), String::new(), readiness(!domain.is_ours));
        entries.insert(&node.name, DomainNode { name, ip_address, clique_id, index: -1, status });
    }
    entries.into_values().collect()
}

fn off_fabric(nodes: &[DomainNode]) -> Option<WaitReason> {
    let names: Vec<_> =
        nodes.iter().filter(|node| node.clique_id.is_empty()).map(|node| &node.name).collect();
    let message = || format!("there is no NVLink fabric, and so no channel, on {}", listed(&names));
    (!names.is_empty()).then(|| WaitReason::new(Reason::NoFabric, message()))
}

/// Makes conditions that keep their time for as long as they keep their status.
struct Conditions<'a> {
    domain: &'a Domain,
    now: Timestamp,
}

impl Conditions<'_> {
    fn unless(&self, kind: &str, problem: Option<&WaitReason>, otherwise: &str) -> Condition {
        let Some(WaitReason { reason, message }) = problem else {
            return self.dated(kind, "True", kind, otherwise);
        };
        let is_unknown = matches!(reason, Reason::ImexUnknown | Reason::PeersUnknown);
        self.dated(kind, if is_unknown { "Unknown" } else { "False" }, reason, message)
    }

    fn dated(&self, kind: &str, status: &str, reason: impl ToString, message: &str) -> Condition {
        let mut stored = self.domain.status.iter().flat_map(|status| &status.conditions);
        let since = stored
            .find(|it| it.type_ == kind && it.status == status)
            .map(|it| it.last_transition_time.clone());
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_string(),
            message: message.to_owned(),
            last_transition_time: since.unwrap_or(Time(self.now)),
            observed_generation: None,
        }
    }
}
