//! The Events of a segment's Pods.

use std::collections::HashSet;
use std::time::Duration;

use cliquet_api::driver::Driver;
use cliquet_api::names::annotation::{SIZE, WAIT_FOR_PEERS};
use cliquet_api::reason::Reason;
use cliquet_api::words::{counted, listed};
use jiff::Timestamp;

use super::memory::Timer;
use super::wording::word;
use super::{Event, Topic};
use crate::commit::Outcome;
use crate::gang::{PlacedPod, Segment, stranded};
use crate::model::{Domain, Kind, Pod};
use crate::schedule::{Decision, GangWait, PlacedDecision, Recovery, Wait};
use crate::snapshot::{NodeInfo, Snapshot};
use crate::timers::Timers;
use crate::wait::WaitReason;
use crate::writes::{self, Purpose};

/// Nodes that are on their way out of another domain mostly come free before an Event would be read.
const ROOM_WORTH_TELLING: Duration = Duration::from_secs(1);
/// Longer than IMEX takes to start.
const START_WORTH_TELLING: Duration = Duration::from_secs(3);
/// A scheduler refuses a Pod for a moment while its claim is being made, or another Pod ends.
const STRANDED_AFTER: Duration = Duration::from_secs(5);
/// Longer than any wait that is planned.
const STALLED_AFTER: Duration = Duration::from_secs(12);
/// Shorter than the time after which an Event is written again.
const NEWS_FOR: Duration = Duration::from_secs(15 * 60);

/// Why each Pod waits, or that it no longer does. Of two Events for one Pod, the later counts.
#[derive(Default)]
pub(super) struct PodReport<'a> {
    pub events: Vec<Event>,
    /// It stands for the whole domain.
    pub first_wait: Option<WaitReason>,
    told: HashSet<&'a str>,
}

impl<'a> PodReport<'a> {
    /// `refusal` is of a write for this domain, and `shared_wait` may hold up any.
    pub fn of(
        snapshot: &'a Snapshot,
        outcome: &Outcome<'a>,
        refusal: Option<&(Purpose, WaitReason)>,
        shared_wait: Option<&WaitReason>,
        request_news: Option<&str>,
        timers: &mut Timers<Timer>,
    ) -> Self {
        let (mut report, decision) = (Self::default(), outcome.decision);
        let segment = decision.segment;
        report.events.extend(outcome.released.iter().map(|(pod, node)| released(pod, node)));
        segment.blocked.iter().for_each(|(pod, wait)| report.tell(pod, wait));
        decision.placed.iter().for_each(|placed| report.tell_of_recovery(placed, refusal));
        if let Some(wait) = &outcome.refusal {
            segment.pending.iter().for_each(|it| report.tell(it.pod, wait));
        }
        for (pods, wait) in decision.choice.waits.iter().filter(|(pods, _)| !pods.is_empty()) {
            let is_passing = matches!(
                wait,
                Wait::RoomComing { .. }
                    | Wait::Forerunner { .. }
                    | Wait::Quota(_)
                    | Wait::NodeQuota(_)
                    | Wait::Gang { why: GangWait::RoomComing { .. }, .. }
            );
            if !is_passing || timers.has_held(Timer::RoomComing, ROOM_WORTH_TELLING) {
                let mut wait = word(decision, wait);
                wait.message.extend(request_news.map(|news| format!("; {news}")));
                pods.iter().for_each(|pod| report.tell(pod, &wait));
            }
        }
        let unreleased =
            segment.pods.iter().copied().filter(|pod| pod.pinned_to().is_none() && pod.is_live());
        for pod in unreleased.filter(|pod| pod.is_pending) {
            match refusal {
                // The wait for the quota says what would cure that.
                Some((Purpose::CreateClaim, _))
                    if report.first_wait.iter().any(|it| it.reason == Reason::QuotaShort) => {}
                Some((_, wait)) => report.tell(pod, wait),
                None => {
                    let domain = segment.domain.filter(|it| snapshot.awaits_template_claim(pod, it));
                    report.tell_if_stalled(
                        pod,
                        domain.map(|it| claimless(snapshot, it)).as_ref().or(shared_wait),
                        timers,
                    )
                }
            }
        }
        if let Some(domain) = segment.domain {
            let ours = segment
                .placed
                .iter()
                .filter(|it| it.pod.annotated.is_some() || snapshot.driver() == Driver::Cliquet);
            ours.for_each(|placed| report.tell_of_start(placed, domain, outcome, timers));
            let ailment = segment.key.segment_name().is_none().then(|| stranded(snapshot, domain)).flatten();
            if let Some(it) = ailment.filter(|_| timers.has_held(Timer::Stranded, STRANDED_AFTER)) {
                it.waiting.iter().for_each(|pod| report.tell(pod, &it.wait));
            }
        }
        report
    }

    fn tell(&mut self, pod: &'a Pod, wait: &WaitReason) {
        self.events.push(Event::waiting(Kind::Pod, &pod.meta, wait));
        self.told.insert(&pod.meta.uid);
        self.first_wait.get_or_insert_with(|| wait.clone());
    }

    fn tell_of_recovery(&mut self, decision: &PlacedDecision<'a>, refusal: Option<&(Purpose, WaitReason)>) {
        let pod = decision.placed.pod;
        match &decision.recovery {
            Some(Recovery::Wait(wait)) => self.tell(pod, wait),
            Some(Recovery::Replace(wait) | Recovery::Delete(wait)) => {
                let refusal = refusal.filter(|(purpose, _)| *purpose == writes::pods::replace(pod).purpose);
                self.tell(pod, refusal.map_or(wait, |(_, refusal)| refusal));
                let message = format!("evicted, to be placed afresh: {}", wait.message);
                self.events.push(
                    Event::warning(Kind::Pod, &pod.meta, Topic::Eviction, Reason::Replaced, message)
                        .once_evicted(&pod.meta),
                );
            }
            Some(Recovery::Unassign(_)) | None => {}
        }
    }

    fn tell_if_stalled(
        &mut self,
        pod: &'a Pod,
        shared_wait: Option<&WaitReason>,
        timers: &mut Timers<Timer>,
    ) {
        let is_ours_to_release = pod
            .annotated
            .as_ref()
            .is_some_and(|it| !it.has_other_gates && (it.awaits_release() || it.fixed_to.is_some()));
        if is_ours_to_release
            && !self.told.contains(pod.meta.uid.as_str())
            && timers.has_held(Timer::Unexplained(pod.meta.uid.clone()), STALLED_AFTER)
        {
            let stalled = WaitReason::new(
                Reason::Stalled,
                "its writes are not getting through; see cliquet-allocator's log",
            );
            self.tell(pod, shared_wait.unwrap_or(&stalled));
        }
    }

    /// For a Pod that is on its node. That holds up no placement, and so does not stand for the domain.
    fn tell_of_start(
        &mut self,
        placed: &PlacedPod,
        domain: &Domain,
        outcome: &Outcome,
        timers: &mut Timers<Timer>,
    ) {
        let pod = placed.pod;
        // After a reboot a Pod is still Running, but has no sandbox.
        let is_starting =
            pod.bound_to.is_some() && pod.is_live() && (pod.is_pending || pod.started.is_none());
        let Some(node) = placed.node.filter(|_| is_starting && !self.told.contains(pod.meta.uid.as_str()))
        else {
            return;
        };
        match cannot_prepare(node, domain, outcome).filter(|_| pod.started.is_none()) {
            Some(wait) if timers.has_held(Timer::Starting(pod.meta.uid.clone()), START_WORTH_TELLING) => {
                self.events.push(Event::waiting(Kind::Pod, &pod.meta, &wait));
            }
            Some(_) => {}
            None => self.events.push(released(pod, node)),
        }
    }
}

fn claimless(snapshot: &Snapshot, domain: &Domain) -> WaitReason {
    let (template, is_nvidias) = (domain.template_key(), snapshot.driver() == Driver::Nvidia);
    let message = match snapshot.template(&template) {
        _ if domain.meta.is_deleting => {
            format!("its ComputeDomain {} is being deleted", domain.meta.key.name)
        }
        None if is_nvidias => {
            format!(
                "NVIDIA's controller has not made the ResourceClaimTemplate {}; see whether it runs",
                template.name
            )
        }
        _ => format!(
            "Kubernetes has not made its claim from the template {}; look for a ResourceQuota on claims",
            template.name
        ),
    };
    WaitReason::new(Reason::MissingClaim, message)
}

fn cannot_prepare(node: &NodeInfo, domain: &Domain, outcome: &Outcome) -> Option<WaitReason> {
    let name = &node.name;
    if let Some(error) =
        node.fabric.as_ref().map(|status| &status.prepare_error).filter(|error| !error.is_empty())
    {
        Some(WaitReason::new(Reason::NodeUnable, format!("the plugin on node {name} {error}")))
    } else if node.is_off_fabric() || node.driver == Driver::Nvidia {
        None
    } else if let Some(why) = node.imex_fault(&domain.uid) {
        Some(WaitReason::new(Reason::ImexNotReady, format!("IMEX is not ready on its node {name}: {why}")))
    } else {
        outcome.barrier.clone()
    }
}

fn released(pod: &Pod, node: &NodeInfo) -> Event {
    let clique = node.clique.as_deref().unwrap_or_default();
    Event::placed(Kind::Pod, &pod.meta, format!("released to node {} in clique {clique}", node.name))
}

/// The same warning for some Pods and their domain.
fn warn_all<'p>(
    pods: impl Iterator<Item = &'p Pod>,
    domain: &Domain,
    topic: Topic,
    reason: Reason,
    message: &str,
) -> Vec<Event> {
    let told = pods.map(|pod| (Kind::Pod, &pod.meta)).chain([(Kind::ComputeDomain, &domain.meta)]);
    told.map(|(kind, meta)| Event::warning(kind, meta, topic, reason, message)).collect()
}

pub(super) fn size_events(outcome: &Outcome, domain: &Domain) -> Vec<Event> {
    let Some(clique) = outcome.first_placement.filter(|_| !outcome.decision.is_size_known) else {
        return Vec::new();
    };
    let pending = &outcome.decision.segment.pending;
    let message = format!(
        "the group's size is unknown, so the placement was not all-or-nothing: {} went to the emptiest clique, {clique}, \
         and later ones may not fit; {SIZE} states the size",
        counted(pending.len(), "Pod"),
    );
    warn_all(pending.iter().map(|it| it.pod), domain, Topic::Size, Reason::SizeUnknown, &message)
}

pub(super) fn reservation_events(outcome: &Outcome, domain: &Domain) -> Vec<Event> {
    let Decision { segment, choice, .. } = outcome.decision;
    let Some(first) = choice.taken.first() else { return Vec::new() };
    let outlook = match choice.awaited.iter().any(|node| node.id == first.id) {
        true => {
            "its clique has no other, so its Pods to come will preempt, start afresh in another clique, or wait"
        }
        false => "it takes others in the same clique",
    };
    let names = listed(choice.taken.iter().map(|node| &node.name));
    let message = format!(
        "Pods that Cliquet does not place have taken nodes that were reserved for this group: {names}; {outlook}"
    );
    warn_all(
        segment.counted.iter().map(|it| it.pod),
        domain,
        Topic::Reservation,
        Reason::ReservationTaken,
        &message,
    )
}

pub(super) fn barrier_events(outcome: &Outcome, domain: &Domain) -> Vec<Event> {
    let (topic, reason) = (Topic::Barrier, Reason::NotWaitingForPeers);
    let pending = outcome.decision.segment.placed.iter().map(|it| it.pod).filter(|pod| pod.is_pending);
    match (&outcome.barrier_refusal, &domain.waits_for_peers) {
        (Some(why), _) => warn_all(
            pending,
            domain,
            topic,
            reason,
            &format!("{WAIT_FOR_PEERS} is turned down, because {why}"),
        ),
        (None, Err(error)) => {
            vec![Event::warning(Kind::ComputeDomain, &domain.meta, topic, reason, error.to_string())]
        }
        (None, Ok(_)) => Vec::new(),
    }
}

/// Both times are by the clock of the Pod's node, so this needs no memory of an earlier IMEX.
pub(super) fn restart_events(segment: &Segment, domain: &Domain, now: Timestamp) -> Vec<Event> {
    // A Pod's times are cut to whole seconds.
    let ran_before =
        |pod: &Pod, time: Timestamp| pod.started.is_some_and(|it| it.as_second() < time.as_second());
    let restarts = segment.placed.iter().filter(|it| it.pod.bound_to.is_some()).filter_map(|placed| {
        let node = placed.node?;
        let imex = &node
            .fabric
            .as_ref()
            .filter(|it| it.imex.domain == node.isolation().imex_domain(&domain.uid))?
            .imex;
        let since = imex.since.as_ref()?.0;
        (ran_before(placed.pod, since) && now < since + NEWS_FOR).then_some((node, since))
    });
    let events = restarts.flat_map(|(node, since)| {
        let message = format!(
            "IMEX on node {} ended or was restarted at {} under running Pods; the GPU memory shared with that node is lost",
            node.name,
            since.strftime("%FT%TZ")
        );
        let pods = segment.placed.iter().map(|it| it.pod).filter(|pod| ran_before(pod, since));
        warn_all(pods, domain, Topic::Restart, Reason::ImexRestarted, &message)
    });
    events.collect()
}
