use std::sync::Arc;
use std::time::Duration;

use cliquet_api::domain::domain_name;
use cliquet_api::intent::{GangScope, Intent};
use cliquet_api::kueue;
use cliquet_api::names::{DAEMON_SET, GATE, JOB_FINALIZER, RESERVED_TAINT, annotation, label};
use cliquet_api::workloads::{Position, Registry, WorkloadId, controller_of};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;

use super::demand::Granted;
use super::requirements::{claim_sources, is_from_webhook};
use super::{ClaimSource, Domain, Key, Meta, PodRequirements, limits};

/// A Pod that has not finished.
#[derive(Debug)]
pub(crate) struct Pod {
    pub meta: Meta,
    pub created: Timestamp,
    pub requirements: Arc<PodRequirements>,
    pub priority: i32,
    pub may_preempt: bool,
    pub controller: Option<WorkloadId>,
    /// The PodGroup that it names.
    pub group: Option<Box<str>>,
    pub bound_to: Option<String>,
    /// The node on which the scheduler is making room for it.
    pub nominated_to: Option<String>,
    pub is_pending: bool,
    /// When its sandbox was made, which is after its claims were prepared.
    pub started: Option<Timestamp>,
    /// How long it says that it runs. Its owner may say so instead.
    pub duration: Option<Duration>,
    pub is_ready: bool,
    /// Whether all its containers wait because they cannot be pulled, made or kept running.
    pub is_down: bool,
    /// Of a Pod that has claims, and that the webhook has left alone.
    pub(super) position: Option<Box<Position>>,
    /// Not ready yet, and not failing over and over either.
    pub is_starting: bool,
    /// When its grace period ends, once it is terminating.
    pub ends_by: Option<Timestamp>,
    /// The scheduler's words, once it has tried and failed.
    pub unschedulable: Option<String>,
    /// Whether Kueue chose its node. Kueue takes a taint there for a failure of the node.
    pub is_placed_by_kueue: bool,
    /// Whether Kueue may choose its siblings' nodes, even if it has not chosen this one's.
    pub has_kueue_topology: bool,
    pub has_annotations: bool,
    pub has_tolerations: bool,
    /// Whether it tolerates our taint, whatever domain that is for.
    pub tolerates_reservations: bool,
    /// The one annotation that holds a wake-up or a move fence, whichever came last.
    pub(super) woken_for: Option<String>,
    pub tracking: Tracking,
    /// Kept only for our daemon.
    pub address: Option<String>,
    pub annotated: Option<Box<Annotated>>,
}

/// What the webhook made of a Pod with the index, or of one with claims of its own that asked to be placed.
#[derive(Debug)]
pub(crate) struct Annotated {
    /// The name of its domain. A direct claim that exists overrules it.
    pub domain: String,
    /// Whether what it shows of its workload gives another name than that.
    pub is_renamed: bool,
    /// `None` without the index. One of its own claims then names the domain, if any does.
    pub claim: Option<ClaimSource>,
    pub intent: Intent,
    pub position: Position,
    /// That of its kind of workload.
    pub gang: GangScope,
    /// What its replacement will have in common with it. Pods without an ordinal are all alike.
    pub identity: Option<String>,
    /// The position of our gate.
    pub gate: Option<usize>,
    pub has_other_gates: bool,
    pub released_to: Option<String>,
    /// The segment of a hand-written domain that it was released in.
    pub segment_name: Option<Box<str>>,
    /// Set if its node was chosen before we saw it.
    pub fixed_to: Option<String>,
    pub has_affinity: bool,
    pub has_node_affinity: bool,
}

/// Whether a Job would count the end of a Pod.
#[derive(Debug)]
pub(crate) enum Tracking {
    No,
    /// By the finalizer at this position.
    Yes(usize),
    /// We have taken that off. These others are left.
    Suspended(Box<[String]>),
}

impl Tracking {
    fn read(pod: &core::Pod) -> Self {
        let finalizers = pod.metadata.finalizers.as_deref().unwrap_or_default();
        match finalizers.iter().position(|name| name == JOB_FINALIZER) {
            Some(position) => Self::Yes(position),
            None if annotation_of(pod, annotation::UNTRACKED).is_some() => Self::Suspended(finalizers.into()),
            None => Self::No,
        }
    }
}

impl Pod {
    pub(super) fn read(meta: Meta, pod: &core::Pod, granted: &Granted, workloads: Registry) -> Option<Self> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref());
        let phase = status.and_then(|status| status.phase.as_deref()).unwrap_or("Pending");
        if matches!(phase, "Succeeded" | "Failed") {
            return None;
        }
        let condition =
            |kind: &str| status?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind);
        let unschedulable = condition("PodScheduled")
            .filter(|it| matches!(it.reason.as_deref(), Some("Unschedulable" | "SchedulerError")));
        let is_ready = condition("Ready").is_some_and(|ready| ready.status == "True");
        let requirements = PodRequirements::read(pod, spec, &meta.key.namespace, granted);
        let annotated = Annotated::read(pod, spec, &requirements, workloads).map(Box::new);
        let requirements = if annotated.is_some() { requirements } else { requirements.into_neighbour() };
        let controller = controller_of(pod);
        Some(Self {
            address: status.filter(|_| is_daemon_set(controller.as_ref())).and_then(|it| it.pod_ip.clone()),
            created: pod.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            priority: spec.priority.unwrap_or_default(),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            controller,
            group: None,
            tracking: Tracking::read(pod),
            bound_to: spec.node_name.clone().filter(|node| !node.is_empty()),
            nominated_to: status
                .and_then(|status| status.nominated_node_name.clone())
                .filter(|it| !it.is_empty()),
            is_pending: phase == "Pending",
            started: condition("PodReadyToStartContainers")
                .filter(|it| it.status == "True")
                .and_then(|it| Some(it.last_transition_time.as_ref()?.0)),
            duration: limits::of_pod(pod),
            is_ready,
            is_down: status
                .and_then(|it| it.container_statuses.as_ref())
                .is_some_and(|all| !all.is_empty() && all.iter().all(is_stuck)),
            position: (annotated.is_none() && spec.resource_claims.is_some())
                .then(|| workloads.position_of(pod).into()),
            is_starting: !is_ready && !status.is_some_and(is_failing),
            ends_by: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            unschedulable: unschedulable.map(|it| it.message.clone().unwrap_or_default()),
            has_annotations: pod.metadata.annotations.as_ref().is_some_and(|all| !all.is_empty()),
            has_tolerations: spec.tolerations.as_ref().is_some_and(|all| !all.is_empty()),
            tolerates_reservations: spec.tolerations.iter().flatten().any(covers_reservations),
            is_placed_by_kueue: kueue::chosen_host(pod).is_some(),
            has_kueue_topology: kueue::has_topology(pod),
            woken_for: annotation_of(pod, annotation::WAKE_UP),
            annotated,
            requirements: requirements.into(),
            meta,
        })
    }

    /// The node whose resources it takes or is about to.
    pub fn node(&self) -> Option<&str> {
        self.bound_to.as_deref().or(self.pinned_to()).or(self.nominated_to.as_deref())
    }

    pub fn pinned_to(&self) -> Option<&str> {
        self.annotated.as_ref().filter(|annotated| annotated.gate.is_none())?.released_to.as_deref()
    }

    pub fn awaits_release(&self) -> bool {
        self.annotated.as_deref().is_some_and(Annotated::awaits_release)
    }

    /// Whether we can still keep it from starting: by its release, or where a scheduler places it, by its channel.
    pub fn is_to_start(&self) -> bool {
        let is_schedulers =
            self.annotated.as_ref().is_some_and(|it| !it.is_direct() && it.released_to.is_none());
        self.awaits_release() || (is_schedulers && self.is_pending && self.started.is_none())
    }

    /// DaemonSet and static Pods come straight back to their node, so evicting them frees nothing.
    pub fn belongs_to_node(&self) -> bool {
        self.controller.as_ref().is_some_and(|owner| owner.kind == "DaemonSet" || owner.kind == "Node")
    }

    /// Whether a descheduler would evict it if its node were tainted for this domain.
    pub fn is_exposed_to_taint_of(&self, domain_uid: &str) -> bool {
        let is_own = |it: &core::Toleration| {
            it.key.as_deref() == Some(RESERVED_TAINT) && it.value.as_deref() == Some(domain_uid)
        };
        let is_covered = self.tolerates_reservations || self.requirements.tolerations.iter().any(is_own);
        self.bound_to.is_some() && self.is_live() && !self.belongs_to_node() && !is_covered
    }

    pub fn was_woken_for(&self, cause: &str) -> bool {
        self.woken_for.as_deref() == Some(cause)
    }

    /// Whether it was marked as waiting, so that its domain may leave the clique that is chosen now.
    pub fn has_move_fence_of(&self, domain: &Domain) -> bool {
        self.woken_for.is_some() && self.woken_for == domain.move_fence()
    }

    /// Whether no other group could tell two versions of it apart, as after most updates of its status.
    pub fn takes_the_same_room_as(&self, other: &Self) -> bool {
        fn footprint(it: &Pod) -> impl PartialEq {
            let membership = it
                .annotated
                .as_deref()
                .map(|it| (&it.domain, &it.claim, &it.intent, &it.position, it.is_ours_to_place()));
            let state = (it.node(), it.meta.is_deleting, it.is_pending, it.bound_to.is_some());
            (&it.meta.uid, state, it.priority, it.duration, &it.controller, membership, &it.requirements)
        }
        footprint(self) == footprint(other)
    }

    pub fn group_key(&self) -> Option<Key> {
        self.group.as_ref().map(|name| Key::new(&self.meta.key.namespace, name))
    }

    pub fn is_live(&self) -> bool {
        !self.meta.is_deleting
    }

    pub fn is_daemon(&self) -> bool {
        is_daemon_set(self.controller.as_ref())
    }

    /// Where it stands in its workload, if it has claims.
    pub fn position(&self) -> Option<&Position> {
        self.annotated.as_ref().map(|it| &it.position).or(self.position.as_deref())
    }

    /// Its top-level owner, if it has claims.
    pub fn workload(&self) -> Option<&WorkloadId> {
        Some(&self.position()?.workload)
    }

    /// Whether it was gated for claims of its own, and not for the index.
    pub fn has_opted_in(&self) -> bool {
        self.annotated.as_ref().is_some_and(|it| it.claim.is_none())
    }

    /// All of its claims, ours included.
    pub fn claims(&self) -> impl Iterator<Item = &ClaimSource> {
        self.requirements
            .claims
            .iter()
            .map(|(_, source)| source)
            .chain(self.annotated.iter().flat_map(|it| &it.claim))
    }
}

fn covers_reservations(toleration: &core::Toleration) -> bool {
    let [key, operator, effect] = [&toleration.key, &toleration.operator, &toleration.effect]
        .map(|it| it.as_deref().unwrap_or_default());
    matches!((key, operator, effect), ("" | RESERVED_TAINT, "Exists", "" | "NoSchedule"))
}

fn is_daemon_set(controller: Option<&WorkloadId>) -> bool {
    controller.is_some_and(|owner| owner.kind == "DaemonSet" && owner.name == DAEMON_SET)
}

fn is_failing(status: &core::PodStatus) -> bool {
    let mut containers =
        [&status.init_container_statuses, &status.container_statuses].into_iter().flatten().flatten();
    containers.any(|container| container.restart_count >= 3 || is_stuck(container))
}

fn is_stuck(container: &core::ContainerStatus) -> bool {
    let waits_for = container.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref());
    waits_for.is_some_and(|it| !["ContainerCreating", "PodInitializing"].contains(&it))
}

fn annotation_of(pod: &core::Pod, key: &str) -> Option<String> {
    pod.metadata.annotations.as_ref()?.get(key).cloned()
}

impl Annotated {
    /// Whether it has our gate. If someone takes that off, a direct claim still holds it, since only we can allocate one.
    pub fn awaits_release(&self) -> bool {
        self.gate.is_some() || (self.is_direct() && self.released_to.is_none() && self.fixed_to.is_none())
    }

    /// Whether the allocator chooses its node, or has.
    pub fn is_ours_to_place(&self) -> bool {
        (self.awaits_release() || self.released_to.is_some()) && self.fixed_to.is_none()
    }

    /// Whether the allocator makes its claim. Otherwise that comes from the domain's template.
    pub fn is_direct(&self) -> bool {
        self.claim.as_ref().is_some_and(ClaimSource::is_named)
    }

    fn read(
        pod: &core::Pod,
        spec: &core::PodSpec,
        requirements: &PodRequirements,
        workloads: Registry,
    ) -> Option<Self> {
        let claim = claim_sources(pod).find(|claim| is_from_webhook(pod, claim)).map(|(_, source)| source);
        let gates = spec.scheduling_gates.as_deref().unwrap_or_default();
        let gate = gates.iter().position(|gate| gate.name == GATE);
        let released_to = annotation_of(pod, annotation::NODE);
        let was_gated = gate.is_some() || released_to.is_some();
        let annotations = pod.metadata.annotations.as_ref();
        let intent = match claim {
            Some(_) => Intent::parse(annotations).ok().flatten(),
            None if was_gated && requirements.templates().next().is_some() => {
                Intent::parse_hand_written(annotations).ok()
            }
            None => return None,
        };
        let position = workloads.position_of(pod);
        let proper =
            claim.as_ref().and(intent.as_ref()).and_then(|intent| domain_name(intent, &position).ok());
        let named = || requirements.labels.get(label::DOMAIN).map(str::to_owned).or_else(|| proper.clone());
        let domain = match &claim {
            Some(ClaimSource::Template(template, _)) => named().map(|_| template.clone())?,
            // With its label and index edited away, the claim still says where it belongs.
            Some(_) => named().or_else(|| was_gated.then(String::new))?,
            None => String::new(),
        };
        let affinity = spec.affinity.as_ref();
        Some(Self {
            fixed_to: fixed_node(pod, requirements, &position)
                .filter(|_| claim.as_ref().is_some_and(ClaimSource::is_named)),
            segment_name: annotation_of(pod, annotation::SEGMENT_NAME).map(Box::from),
            identity: position.ordinal.map(|ordinal| {
                format!(
                    "{}/{}/{}/{}/{ordinal}",
                    position.workload.name, position.unit, position.replica, position.role
                )
            }),
            gang: workloads.gang_of(&position.workload),
            has_other_gates: gates.len() > usize::from(gate.is_some()),
            has_affinity: affinity.is_some(),
            has_node_affinity: affinity.is_some_and(|affinity| affinity.node_affinity.is_some()),
            is_renamed: proper.is_some_and(|name| name != domain),
            intent: intent.unwrap_or_default(),
            domain,
            claim,
            position,
            gate,
            released_to,
        })
    }
}

/// The node of a DaemonSet's Pod, or of one that is bound without a release of ours, and so came with a `nodeName`.
fn fixed_node(pod: &core::Pod, requirements: &PodRequirements, position: &Position) -> Option<String> {
    let terms = requirements.node_affinity.iter().flat_map(|affinity| &affinity.node_selector_terms);
    let mut named =
        terms.flat_map(|term| &term.match_fields).flatten().flat_map(|field| &field.values).flatten();
    if position.workload.kind == "DaemonSet" {
        return named.next().cloned();
    }
    let bound_to =
        pod.spec.as_ref()?.node_name.clone().filter(|_| annotation_of(pod, annotation::SEGMENT).is_none());
    bound_to.filter(|node| !node.is_empty() && !named.any(|pinned| pinned == node))
}
