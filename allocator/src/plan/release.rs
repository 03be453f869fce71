//! Takes a Pod from a decided node to being bound there, or gives up on it.

use std::time::Duration;

use super::group::{Anchor, Chooser, Group, Member, Shunned};
use super::ledgers::departure_mark;
use super::notices::{Notice, Obstacle, placed};
use super::nvidia::MIGRATING;
use super::round::{Arrival, Mark, Purpose, Round};
use super::writes;
use crate::cluster::Host;
use crate::model::{ClaimSource, Domain, Kind, Pod, Resources};

/// How long the scheduler gets to clear a node that something else has filled.
const TAKEN_DEADLINE: Duration = Duration::from_secs(2);
/// A scheduler that has not tried a Pod yet may only have a long queue, and gets this many deadlines.
const UNTRIED_DEADLINES: u32 = 5;

/// The news that a Pod no longer waits for us.
pub(super) fn released(pod: &Pod, host: &Host) -> Notice {
    placed(Kind::Pod, &pod.meta, format!("released to node {} in clique {}", host.name, host.clique()))
}

impl<'a> Round<'a> {
    pub fn see_through(
        &mut self,
        group: &mut Group<'a>,
        domain: &'a Domain,
        anchor: Anchor<'a>,
        host: &'a Host,
    ) {
        let pod = anchor.pod;
        let Some(enrolment) = pod.enrolment.as_deref() else { return };
        if pod.meta.is_deleting || anchor.chooser == Chooser::Scheduler {
            return;
        }
        if pod.node().is_none() {
            // The ledger may not list it here yet, and on a shared node another domain can then come in beside it.
            if host.is_shared() {
                self.marks.entry(host.id).or_insert(Mark { uid: group.uid(), purpose: Purpose::Seat });
            }
            self.arriving.push(Arrival {
                uid: group.uid(),
                host: host.id,
                shape: pod.shape.clone(),
                is_direct: anchor.is_direct,
            });
        }
        self.send_to(group, domain, Member { pod, enrolment, claim: self.cluster.direct_claim(pod) }, host);
        if pod.bound_to.is_some() || anchor.chooser == Chooser::Creator {
            return;
        }
        // A taint that kept the node for this Pod stays until the Pod is bound.
        if host.reserved_for() == Some(group.uid()) {
            group.guarded.insert(host.id);
        }
        // From 1.35 the scheduler also nominates a Pod that it only means to bind.
        let awaits_victims =
            pod.nominated_to.is_some() && pod.unschedulable.is_some() && host.has_terminating;
        if !pod.is_gated() && !awaits_victims {
            self.await_binding(group, pod, host);
        }
    }

    fn await_binding(&mut self, group: &mut Group<'a>, pod: &Pod, host: &Host) {
        let deadline = self.settings.bind_deadline;
        let Some(why) = &pod.unschedulable else {
            if group.memory.timers.has_held(&format!("untried {}", pod.meta.uid), deadline) {
                let message =
                    format!("it is pinned to node {}, but its scheduler has not bound it", host.name);
                self.give_up_on(
                    group,
                    pod,
                    &Obstacle::new("NodeLost", message),
                    deadline * (UNTRIED_DEADLINES - 1),
                );
            }
            return;
        };
        let bound = host.residents.iter().filter(|other| other.bound_to.is_some());
        let used = Resources::sum(bound.map(|other| &other.shape.request));
        let is_full =
            host.node.iter().any(|node| pod.shape.request.shortage(&node.allocatable, &used).is_some());
        let is_explained =
            host.trouble.is_some() || (is_full && !host.has_terminating && pod.nominated_to.is_none());
        let message = format!("it is pinned to node {}, which the scheduler refuses: {why}", host.name);
        let deadline = if is_explained { TAKEN_DEADLINE } else { deadline };
        // For a reason that we do not model, we would choose the same node again.
        if self.give_up_on(group, pod, &Obstacle::new("NodeLost", message), deadline) && !is_explained {
            group.memory.shun(host, Shunned::Refused, self.now);
        }
    }

    /// Takes a Pod's next step towards a node, once the stored ledger allows it: allocate its claim, then release it.
    pub fn send_to(&mut self, group: &mut Group<'a>, domain: &Domain, member: Member, host: &Host) {
        let Member { pod, enrolment, claim } = member;
        if !host.is_held_by(&domain.meta.uid) {
            return;
        }
        let is_barred = !host.is_shared() && host.reserved_for().is_some_and(|uid| uid != domain.meta.uid);
        match (claim, &enrolment.claim) {
            (Some(claim), _) if !claim.is_allocated => {
                group.writes.push(writes::allocate_claim(claim, domain, pod, &host.name))
            }
            // A release that was long on its way can arrive after the claim has moved. The pin is final.
            (Some(claim), _) if claim.channel.as_ref().is_some_and(|channel| channel.node != host.name) => {
                group.writes.push(writes::deallocate_claim(claim))
            }
            (None, ClaimSource::Named(_)) => {}
            _ if enrolment.gate.is_none() && enrolment.released_to.is_some() => {}
            _ if is_barred && enrolment.gate.is_some() => group.memory.is_waiting = true,
            // Its group stays after all, and the mark must not vouch for a later move.
            _ if pod.is_gated() && pod.woken_for.as_ref().is_some_and(|it| *it == departure_mark(domain)) => {
                group.writes.push(writes::mark_pod(pod, "staying"))
            }
            _ => {
                group.writes.push(writes::release_pod(pod, enrolment, domain, host));
                self.plan.notices.push(released(pod, host));
            }
        }
    }

    pub fn unseat(&mut self, group: &mut Group<'a>, anchor: Anchor<'a>, obstacle: &Obstacle) {
        let pod = anchor.pod;
        // A job on NVIDIA's daemons may run for weeks, and no plan needs to look at it.
        if obstacle.reason == MIGRATING && pod.started.is_some() {
            return;
        }
        group.memory.is_waiting |= !pod.meta.is_deleting;
        if pod.meta.is_deleting || !pod.is_pending || pod.started.is_some() {
            return;
        }
        match (anchor.chooser, self.cluster.direct_claim(pod)) {
            (Chooser::Allocator, Some(claim)) if pod.is_gated() => {
                group.writes.push(writes::deallocate_claim(claim))
            }
            // A replacement would only come back to the same node, or in the same way.
            _ if anchor.chooser == Chooser::Creator
                || pod.belongs_to_node()
                || ["MixedPlacement", "NoChannel", "AllChannels", "NoCdi", MIGRATING]
                    .contains(&obstacle.reason) =>
            {
                self.hold_up(group, pod, obstacle);
            }
            _ => _ = self.give_up_on(group, pod, obstacle, self.settings.bind_deadline),
        }
    }
}
