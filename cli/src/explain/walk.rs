//! The steps of one Pod, and how far it has come. No I/O.

use cliquet_api::containers::channel_containers;
use cliquet_api::intent::Intent;
use cliquet_api::names::annotation::{INDEX, NODE, SEGMENT, SEGMENTS};
use cliquet_api::names::{GATE, MANAGER, POD_CLAIM};
use cliquet_api::reason::Reason;
use cliquet_api::resources::{ComputeDomain, Readiness};
use cliquet_api::words::listed;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod, PodCondition};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Serialize;

use super::facts::{Facts, PULLING};
use crate::cluster::has_ended;

pub const STEPS: [&str; 7] = ["admission", "queue", "placement", "binding", "prepare", "IMEX", "peers"];
/// A running allocator makes the domain at once, and explains any wait sooner than this.
const SILENCE_SECONDS: [i64; 2] = [5, 20];
/// IMEX starts and connects sooner than this.
const FORMING_SECONDS: i64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Blocked,
    UnderWay,
    /// It cannot be seen from here.
    Unknown,
    Done,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub name: &'static str,
    pub state: State,
    /// How long it took or has taken so far, if that is known. Kubernetes keeps whole seconds.
    pub seconds: Option<i64>,
    /// Present if it is blocked.
    pub reason: Option<String>,
    pub detail: String,
    #[serde(skip)]
    end: Option<Timestamp>,
}

impl Step {
    fn new(state: State, detail: impl Into<String>) -> Self {
        Self { name: STEPS[0], state, seconds: None, reason: None, detail: detail.into(), end: None }
    }

    pub fn blocked(reason: Reason, detail: impl Into<String>) -> Self {
        Self::quoted(&reason.to_string(), detail)
    }

    /// The reason is read from the cluster, and may be that of a newer release.
    fn quoted(reason: &str, detail: impl Into<String>) -> Self {
        Self { reason: Some(reason.to_owned()), ..Self::new(State::Blocked, detail) }
    }

    pub fn known_reason(&self) -> Option<Reason> {
        self.reason.as_ref()?.parse().ok()
    }

    fn done(end: Option<Timestamp>, detail: impl Into<String>) -> Self {
        Self { end, ..Self::new(State::Done, detail) }
    }

    fn told(event: &Event) -> Self {
        Self::quoted(reason(event), event.message.clone().unwrap_or_default())
    }
}

fn reason(event: &Event) -> &str {
    event.reason.as_deref().unwrap_or_default()
}

fn is_of_the_queue(event: &Event) -> bool {
    reason(event).parse().is_ok_and(Reason::is_of_the_queue)
}

/// When the allocator first wrote an object, of the writes that the server still lists.
fn written_by_us(metadata: &ObjectMeta, subresource: Option<&str>) -> Option<Timestamp> {
    let ours = metadata.managed_fields.iter().flatten().filter(|it| it.manager.as_deref() == Some(MANAGER));
    ours.filter(|it| it.subresource.as_deref() == subresource)
        .filter_map(|it| Some(it.time.as_ref()?.0))
        .min()
}

/// The steps up to the first that is blocked.
pub fn walk(facts: &Facts, pod: &Pod, now: Timestamp) -> Vec<Step> {
    let name = facts.domain_name(pod);
    let domain = name.as_ref().and_then(|name| facts.domain(name));
    let walk = Walk { facts, pod, domain, warnings: facts.warnings(pod), now };
    let all = [
        walk.admission(name),
        walk.queue(),
        walk.placement(),
        walk.binding(),
        walk.prepare(),
        walk.imex(),
        walk.peers(),
    ];
    // IMEX starts once the nodes are chosen, beside binding.
    let follows = [None, Some(0), Some(1), Some(2), Some(3), Some(1), Some(5)];
    let mut steps: Vec<Step> = Vec::new();
    for ((mut step, name), earlier) in all.into_iter().zip(STEPS).zip(follows) {
        let start = earlier.and_then(|earlier| steps[earlier].end);
        let end = if step.state < State::Unknown { Some(now) } else { step.end };
        (step.name, step.seconds) =
            (name, start.zip(end).map(|(start, end)| end.duration_since(start).as_secs().max(0)));
        // A Prepare waits for the two steps that follow it.
        let is_last = step.state == State::Blocked || (step.state == State::UnderWay && name != "prepare");
        steps.push(step);
        if is_last {
            break;
        }
    }
    steps
}

struct Walk<'a> {
    facts: &'a Facts,
    pod: &'a Pod,
    domain: Option<&'a ComputeDomain>,
    warnings: Vec<&'a Event>,
    now: Timestamp,
}

impl Walk<'_> {
    fn created(&self) -> Option<Timestamp> {
        self.pod.creation_timestamp().map(|time| time.0)
    }

    /// Ours counts even if someone has taken it off, since the Pod's claim then holds it.
    fn gates(&self) -> Vec<&str> {
        let specs = || self.pod.spec.iter();
        let mut gates = Vec::from_iter(
            specs().flat_map(|it| &it.scheduling_gates).flatten().map(|gate| gate.name.as_str()),
        );
        let mut claims = specs().flat_map(|it| &it.resource_claims).flatten();
        let is_direct = claims.any(|it| it.name == POD_CLAIM && it.resource_claim_name.is_some());
        let is_held = is_direct && self.node().is_none() && !self.pod.annotations().contains_key(NODE);
        gates.extend((is_held && gates.is_empty()).then_some(GATE));
        gates
    }

    fn node(&self) -> Option<&str> {
        self.pod.spec.as_ref()?.node_name.as_deref().filter(|node| !node.is_empty())
    }

    fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
    }

    fn since(&self, kind: &str) -> Option<Timestamp> {
        Some(self.condition(kind).filter(|it| it.status == "True")?.last_transition_time.as_ref()?.0)
    }

    fn is_prepared(&self) -> bool {
        self.prepared().is_some()
    }

    /// Kubelet sets the condition only once it has pulled the images, which it begins after Prepare.
    fn prepared(&self) -> Option<Timestamp> {
        let pulls = self
            .facts
            .events
            .iter()
            .filter(|it| it.involved_object.uid == self.pod.metadata.uid && reason(it) == PULLING);
        let pulling = pulls.filter_map(|event| Some(event.first_timestamp.as_ref()?.0));
        pulling.chain(self.since("PodReadyToStartContainers")).min()
    }

    /// What else keeps its containers from running.
    fn aside(&self) -> String {
        let statuses = self
            .pod
            .status
            .iter()
            .flat_map(|it| [&it.init_container_statuses, &it.container_statuses])
            .flatten()
            .flatten();
        let mut waiting =
            statuses.filter_map(|it| Some((&it.name, it.state.as_ref()?.waiting.as_ref()?.reason.as_ref()?)));
        waiting
            .next()
            .map(|(name, why)| format!("; the container {name} is in {why}, which is outside Cliquet"))
            .unwrap_or_default()
    }

    fn warning(&self, wanted: &str) -> Option<&Event> {
        self.warnings.iter().copied().find(|event| reason(event) == wanted)
    }

    /// Why the allocator says that the Pod waits.
    fn wait_event(&self) -> Option<&Event> {
        let is_ours = |event: &Event| {
            event.source.as_ref().and_then(|it| it.component.as_deref()) == Some("cliquet-allocator")
        };
        self.warnings
            .iter()
            .copied()
            .find(|event| is_ours(event) && !reason(event).parse().is_ok_and(Reason::is_aside))
    }

    fn admission(&self, domain: Option<String>) -> Step {
        let (spec, intent) = (
            self.pod.spec.clone().unwrap_or_default(),
            Intent::parse(self.pod.metadata.annotations.as_ref()),
        );
        let phase = self.pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default();
        match (domain, intent) {
            _ if has_ended(self.pod) => Step::blocked(Reason::Ended, format!("it is in the phase {phase}")),
            _ if self.pod.metadata.deletion_timestamp.is_some() => self
                .warning("PodStranded")
                .map_or_else(|| Step::blocked(Reason::Terminating, "it is being deleted"), Step::told),
            (Some(domain), _) => Step::done(self.created(), format!("it claims the channel of {domain}")),
            (None, Ok(None)) if spec.resource_claims.is_some() && !self.facts.knows_domains => Step {
                end: self.created(),
                ..Step::new(State::Unknown, "it has claims, which may be a hand-written domain's")
            },
            (None, Ok(None)) if self.pod.labels().contains_key(INDEX) => {
                Step::blocked(Reason::NoIndex, format!("{INDEX} is a label of it, and must be an annotation"))
            }
            (None, Ok(None)) => {
                Step::blocked(Reason::NoIndex, "it has no index, and no claim of a ComputeDomain that exists")
            }
            (None, Ok(Some(intent))) if channel_containers(&spec, &intent).is_ok_and(|it| it.is_empty()) => {
                Step::blocked(Reason::NoGpu, "it has the index, but no container that asks for a GPU")
            }
            (None, _) => Step::blocked(
                Reason::MissedWebhook,
                format!("it has the index, but not the claim {POD_CLAIM}"),
            ),
        }
    }

    /// When our gate was lifted. A later wake-up moves the time of that write, but not past the binding.
    fn released(&self) -> Option<Timestamp> {
        let is_placed_by_us = self.pod.annotations().contains_key(NODE);
        let written = written_by_us(&self.pod.metadata, None).into_iter().chain(self.since("PodScheduled"));
        if is_placed_by_us { written.min() } else { self.created() }
    }

    fn queue(&self) -> Step {
        let (gates, age) =
            (self.gates(), self.created().map_or(0, |time| self.now.duration_since(time).as_secs()));
        let others: Vec<_> = gates.iter().filter(|gate| **gate != GATE).collect();
        let has_domain = self.domain.is_some() || !self.facts.knows_domains;
        match self.wait_event() {
            _ if !others.is_empty() => {
                Step::blocked(Reason::OtherGate, format!("it is held by the gate {}", listed(others)))
            }
            _ if gates.is_empty() => {
                let named = self
                    .pod
                    .spec
                    .iter()
                    .flat_map(|it| &it.resource_claims)
                    .flatten()
                    .map(|it| &it.resource_claim_name);
                let claims = named
                    .flat_map(|name| self.facts.claims.iter().filter(|claim| claim.metadata.name == *name));
                let allocated = claims.filter_map(|claim| written_by_us(&claim.metadata, Some("status")));
                Step::done(allocated.chain(self.released()).min(), "it waits for no other group")
            }
            Some(event) if is_of_the_queue(event) => Step::told(event),
            Some(_) => Step::done(self.created(), "it waits for no other group"),
            None if age > SILENCE_SECONDS[usize::from(has_domain)]
                && (self.facts.knows_events || !has_domain) =>
            {
                Step::blocked(Reason::NoAllocator, "the allocator has neither placed it nor said why not")
            }
            None => Step::new(State::UnderWay, "the allocator is looking for its nodes"),
        }
    }

    fn placement(&self) -> Step {
        match (self.wait_event(), self.pod.annotations().get(NODE)) {
            (Some(event), _) if !self.gates().is_empty() => Step::told(event),
            (_, Some(node)) => {
                let nodes = self.domain.iter().flat_map(|it| &it.status).flat_map(|it| &it.nodes);
                let clique = nodes
                    .into_iter()
                    .find(|it| it.name == *node)
                    .map(|it| format!(" in clique {}", it.clique_id));
                let [segment, segments] = [SEGMENT, SEGMENTS].map(|key| self.pod.annotations().get(key));
                let gang = segment.zip(segments.filter(|count| *count != "1"));
                let gang = gang.map(|(number, count)| format!(", as segment {number} of a gang of {count}"));
                Step::done(
                    self.released(),
                    format!("on node {node}{}{}", clique.unwrap_or_default(), gang.unwrap_or_default()),
                )
            }
            _ => Step::done(self.created(), "left to its scheduler or its author"),
        }
    }

    fn binding(&self) -> Step {
        let refusal =
            self.condition("PodScheduled").filter(|it| it.reason.as_deref() != Some("SchedulingGated"));
        match (self.node(), self.wait_event(), refusal.and_then(|it| it.message.clone())) {
            (Some(node), ..) => Step::done(self.since("PodScheduled"), format!("bound to {node}")),
            (_, Some(event), _) if !is_of_the_queue(event) => Step::told(event),
            (_, _, Some(message)) => Step::blocked(Reason::Unschedulable, message),
            _ => Step::new(State::UnderWay, "its scheduler has not tried it yet"),
        }
    }

    fn prepare(&self) -> Step {
        let waits = |what| Step::new(State::UnderWay, format!("kubelet waits for {what}"));
        let is_bound_long = self
            .since("PodScheduled")
            .is_some_and(|it| self.now.duration_since(it).as_secs() > SILENCE_SECONDS[1]);
        let failure = self.warning("FailedPrepareDynamicResources");
        match (
            self.wait_event(),
            failure.or(self.warning("FailedCreatePodSandBox")).or(self.warning("FailedMount")),
        ) {
            _ if self.is_prepared() => {
                match self.warning("Failed").filter(|it| it.message.iter().any(|it| it.contains("CDI"))) {
                    Some(event) if self.since("ContainersReady").is_none() => {
                        Step { reason: Some("NoCdi".to_owned()), ..Step::told(event) }
                    }
                    _ => Step::done(self.prepared(), format!("its channel is ready{}", self.aside())),
                }
            }
            (Some(event), _) if reason(event) == "ImexNotReady" => waits("IMEX"),
            (Some(event), _) if reason(event) == "WaitingForPeers" => waits("its peers"),
            (Some(event), _) if !is_of_the_queue(event) => Step::told(event),
            (_, Some(event)) if failure.is_some() => Step::told(event),
            (_, Some(event)) => Step { reason: Some("NoSandbox".to_owned()), ..Step::told(event) },
            _ if is_bound_long => {
                Step::blocked(Reason::NoSandbox, "kubelet has neither started it nor said why not")
            }
            _ => Step::new(State::UnderWay, "kubelet is preparing it"),
        }
    }

    fn imex(&self) -> Step {
        let own = self.warning("ImexNotReady").filter(|_| !self.is_prepared());
        match (own, self.of_domain("IMEXReady"), self.warning("ImexRestarted")) {
            (Some(event), ..) => Step::told(event),
            (_, step, Some(event)) if step.state != State::Blocked => Step::told(event),
            (_, step, _) => step,
        }
    }

    fn peers(&self) -> Step {
        match (
            self.of_domain("PeersConnected"),
            self.warning("WaitingForPeers").filter(|_| !self.is_prepared()),
        ) {
            (step, Some(event)) if step.state != State::Blocked => Step::told(event),
            // Those that have joined may all be connected, and still be too few.
            (step, _) => Some(self.of_domain("Ready"))
                .filter(|all| all.state < step.state.min(State::Unknown))
                .unwrap_or(step),
        }
    }

    fn of_domain(&self, kind: &str) -> Step {
        if !self.facts.knows_domains {
            return Step::new(State::Unknown, "its ComputeDomain cannot be read");
        }
        if self.domain.is_none() && self.is_prepared() {
            return Step::blocked(
                Reason::DomainDeleted,
                "its ComputeDomain was deleted, and no new Pod can join it",
            );
        }
        let Some(status) = self.domain.and_then(|domain| domain.status.as_ref()) else {
            return Step::new(State::UnderWay, "its ComputeDomain has no status yet");
        };
        let Some(condition) = status.conditions.iter().find(|condition| condition.type_ == kind) else {
            let state = if status.status == Readiness::Ready { State::Unknown } else { State::UnderWay };
            return Step::new(
                state,
                format!("its ComputeDomain is {:?}, and has no condition {kind}", status.status),
            );
        };
        let (since, message) = (condition.last_transition_time.0, condition.message.clone());
        let is_fresh = self.now.duration_since(self.released().unwrap_or(since)).as_secs() <= FORMING_SECONDS;
        match condition.status.as_str() {
            "True" => Step::done(Some(since), message),
            // This alone will never be known, and so is not waited for.
            _ if condition.reason.parse() == Ok(Reason::HostManaged) => Step::new(State::Unknown, message),
            _ if is_fresh || condition.reason.parse() == Ok(Reason::NoPods) => {
                Step::new(State::UnderWay, message)
            }
            _ => Step::quoted(&condition.reason, message),
        }
    }
}
