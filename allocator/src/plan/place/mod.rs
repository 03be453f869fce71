//! Choosing nodes for a group's waiting Pods.

mod dead_end;
mod decide;
mod overdue;
mod victims;
mod warrant;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use cliquet_api::names::annotation;

pub(super) use self::dead_end::DeadEnd;
use self::decide::{Decision, Seat, Standing};
use super::Topic;
use super::fit::Need;
use super::group::{Chooser, Group, Member};
use super::notices::{Obstacle, counted};
use super::round::{Arrival, Mark, Purpose, Round};
use super::sizing::{Size, size};
use crate::cluster::HostId;
use crate::model::{ClaimSource, Domain, Kind};

/// The owners of one group are created one after another, and Helm takes longer over it than kubectl.
const SETTLE: Duration = Duration::from_millis(100);
const SETTLE_FOR_HELM: Duration = Duration::from_secs(1);
/// A group of unknown size is taken to be whole when no Pod has come for this long, or at the limit.
const QUIET: Duration = Duration::from_secs(2);
const QUIET_LIMIT: Duration = Duration::from_secs(10);
/// How long a controller gets to replace a Pod, before one that has waited longer may have its node.
const REPLACEMENT_GRACE: Duration = Duration::from_secs(30);

impl<'a> Round<'a> {
    pub fn place(&mut self, group: &mut Group<'a>) {
        let Some(domain) = group.domain else { return };
        self.forget_what_came_free(group);
        let has_own = group.anchors.iter().any(|anchor| anchor.chooser == Chooser::Allocator);
        let emptying = self.emptying_hosts(group);
        // On a shared node, the room of a missing Pod is at stake even beside one that runs.
        let is_sharing = group.is_sharing(self.cluster);
        if group.waiting.is_empty()
            && emptying.is_empty()
            && !(has_own && (is_sharing || self.has_vacancies(group)))
        {
            return;
        }
        if !group.is_placed && group.anchors.iter().any(|anchor| anchor.chooser == Chooser::Scheduler) {
            let message = "other Pods of its domain were placed by the scheduler, and a domain has one kind of placement";
            return self.hold_up_all(group, &Obstacle::new("MixedPlacement", message));
        }
        let size = size(self.cluster, &group.counted);
        let is_due = group.is_placed || self.is_forecast || is_complete(group, &size);
        let needs = self.needs(group, &size);
        // The end of a Pod wakes every pending Pod in the cluster, so its node must be guarded before that.
        if !needs.is_empty() {
            group.guarded.extend(emptying);
            let ending = group.anchors.iter().filter(|anchor| anchor.pod.meta.is_deleting);
            group
                .expected
                .extend(ending.filter_map(|anchor| self.cluster.hosts.get(anchor.node)).map(|host| host.id));
        }
        if !size.missing.is_empty() && !group.waiting.is_empty() {
            save_vacated_nodes(group);
        }
        let is_starving = group.waiting_since().is_some_and(|since| {
            !group.is_placed && group.memory.timers.has_passed(since + self.settings.backfill_patience)
        });
        let standing =
            Standing { is_size_known: size.is_known, is_due, is_starving, promised: size.promised };
        let decision = self.decide_cheaply(group, &needs, standing);
        if self.is_forecast {
            group.forecast = decision.forecast();
        }
        self.carry_out(group, domain, decision, &size);
    }

    /// Its nodes on which only terminating Pods are left.
    fn emptying_hosts(&self, group: &Group) -> Vec<HostId> {
        let has_live =
            |node| group.anchors.iter().any(|anchor| anchor.node == node && !anchor.pod.meta.is_deleting);
        let ending =
            group.anchors.iter().filter(|it| it.chooser == Chooser::Allocator && it.pod.meta.is_deleting);
        let hosts =
            ending.filter(|anchor| !has_live(anchor.node)).filter_map(|it| self.cluster.hosts.get(it.node));
        hosts.map(|host| host.id).filter(|host| group.kept.contains(host)).collect()
    }

    /// Whether it holds a node that no Pod is on.
    fn has_vacancies(&self, group: &Group) -> bool {
        let mut hosts = group.home.into_iter().flat_map(|home| self.cluster.hosts.in_clique(home));
        hosts.any(|host| host.is_held_by(group.uid()) && !group.kept.contains(&host.id))
    }

    /// The waiting Pods, and stand-ins for those that are held back or do not exist yet.
    fn needs(&self, group: &mut Group<'a>, size: &Size) -> Vec<Need<'a>> {
        let is_direct = |member: &Member| matches!(member.enrolment.claim, ClaimSource::Named(_));
        let need = |shape, member, is_direct| Need::new(self.cluster, shape, member, is_direct);
        let mut needs: Vec<_> =
            group.waiting.iter().map(|it| need(it.pod.shape.clone(), Some(*it), is_direct(it))).collect();
        if !self.has_lapsed(group) {
            let decided = group.waiting.iter().map(|it| it.pod).chain(group.anchors.iter().map(|it| it.pod));
            let decided: HashSet<_> = decided.map(|pod| &pod.meta.uid).collect();
            let held_back =
                group.counted.iter().filter(|it| it.pod.is_gated() && !decided.contains(&it.pod.meta.uid));
            needs.extend(
                held_back
                    .map(|it| need(Arc::new(it.pod.shape.sibling(None)), None, is_direct(it)).held_back()),
            );
            for alike in size.missing.chunk_by(Arc::ptr_eq) {
                let one = need(alike[0].clone(), None, group.counted.iter().all(is_direct));
                needs.extend(std::iter::repeat_n(one, alike.len()));
            }
        }
        needs.sort_by_cached_key(Need::ease);
        needs
    }

    /// A size annotation must not hoard a rack for Pods that never come.
    fn has_lapsed(&self, group: &mut Group) -> bool {
        let is_starting =
            group.anchors.iter().any(|anchor| anchor.pod.is_starting && !anchor.pod.meta.is_deleting);
        let newest = group.counted.iter().map(|member| member.pod.created).max().unwrap_or_default();
        let unchanged = format!("{} Pods, the newest from {newest}", group.counted.len());
        (group.is_placed || group.waiting.is_empty())
            && !is_starting
            && group.memory.timers.has_held(&unchanged, self.settings.reservation_timeout)
    }

    fn hold_up_all(&mut self, group: &mut Group<'a>, obstacle: &Obstacle) {
        group.waiting.clone().iter().for_each(|member| self.hold_up(group, member.pod, obstacle));
    }

    fn carry_out(&mut self, group: &mut Group<'a>, domain: &'a Domain, decision: Decision<'a>, size: &Size) {
        let Decision { seats, awaited, draining, victims, held_up, .. } = decision;
        let uid = group.uid();
        self.is_draining |= draining.is_some();
        group.memory.draining = draining.map(str::to_owned);
        let purpose = if draining.is_none() { Purpose::Awaited } else { Purpose::Saved };
        let hosts = seats
            .iter()
            .map(|seat| (seat.host, Purpose::Seat))
            .chain(awaited.iter().map(|host| (*host, purpose)));
        group.keeps_room = !group.expected.is_empty()
            || !awaited.is_empty()
            || seats.iter().any(|seat| seat.member.is_none());
        for (host, purpose) in hosts {
            self.marks.insert(host.id, Mark { uid, purpose });
            self.marked.insert(host.clique().to_owned());
            group.expected.extend((purpose != Purpose::Saved).then_some(host.id));
            if !group.anchors.iter().any(|anchor| anchor.node == host.name) {
                group.guarded.insert(host.id);
            }
            group.kept.extend(host.is_held_by(uid).then_some(host.id));
        }
        group.keeps_room &= group.is_sharing(self.cluster);
        // A shared node offers its device to other domains' Pods that the scheduler places.
        group.guarded.extend(
            seats.iter().filter(|it| it.member.is_none() && it.host.is_shared()).map(|it| it.host.id),
        );
        group.releasing.extend(seats.iter().filter(|seat| seat.member.is_some()).map(|seat| seat.host.id));
        awaited.iter().filter(|_| draining.is_none()).for_each(|host| self.give_up_if_overdue(group, host));
        self.arriving.extend(seats.iter().map(|seat| Arrival {
            uid,
            host: seat.host.id,
            shape: seat.shape.clone(),
            is_direct: seat.is_direct,
        }));
        if let Err(obstacle) = self.take_seats(group, domain, &seats, size) {
            self.hold_up_all(group, &obstacle);
        }
        for (pod, obstacle) in &held_up {
            // Nodes that are on their way out of another domain mostly come free before an Event would be read.
            let is_passing = obstacle.reason == "RoomComing"
                && !self.is_forecast
                && !group.memory.timers.has_held("room coming", QUIET / 2);
            if !is_passing {
                self.hold_up(group, pod, obstacle);
            }
        }
        self.evict(group, domain, victims);
    }

    fn take_seats(
        &mut self,
        group: &mut Group<'a>,
        domain: &Domain,
        seats: &[Seat<'a>],
        size: &Size,
    ) -> Result<(), Obstacle> {
        let Some(clique) = seats.iter().find(|seat| seat.member.is_some()).map(|seat| seat.host.clique())
        else {
            return Ok(());
        };
        let hosts: Vec<_> = seats.iter().map(|seat| (seat.host, seat.is_direct)).collect();
        self.acquire(group, domain, clique, &hosts, !self.holds_any(group, clique))?;
        group.kept.extend(seats.iter().map(|seat| seat.host.id).filter(|id| self.is_drafted(domain, *id)));
        if !group.is_placed {
            let is_chosen = domain.choice.as_ref().is_some_and(|(chosen, _)| chosen == clique);
            let has_claims =
                seats.iter().all(|seat| !seat.is_direct || seat.member.is_none_or(|it| it.claim.is_some()));
            if !is_chosen || !has_claims || !seats.iter().all(|seat| seat.host.is_held_by(&domain.meta.uid)) {
                return Ok(());
            }
            if !size.is_known {
                self.warn_of_unknown_size(group, domain, clique);
            }
        }
        for seat in seats {
            seat.member.iter().for_each(|member| self.send_to(group, domain, *member, seat.host));
        }
        Ok(())
    }

    fn is_drafted(&self, domain: &Domain, host: HostId) -> bool {
        let host = &self.cluster.hosts[host];
        let entry = self.ledgers.get(host.clique()).and_then(|draft| draft.domain(&domain.meta.uid));
        entry.is_some_and(|entry| entry.active().any(|member| member.node == host.name))
    }

    fn warn_of_unknown_size(&mut self, group: &Group, domain: &Domain, clique: &str) {
        let message = format!(
            "the group's size is unknown, so the placement was not all-or-nothing: {} went to the emptiest clique, {clique}, \
             and later ones may not fit; {} states the size",
            counted(group.waiting.len(), "Pod"),
            annotation::SIZE
        );
        let warning = Obstacle::new("SizeUnknown", message);
        let pods = group.waiting.iter().map(|member| (Kind::Pod, &member.pod.meta));
        let told = pods.chain([(Kind::ComputeDomain, &domain.meta)]);
        self.plan.notices.extend(told.map(|(kind, meta)| warning.about(kind, meta, Topic::Size)));
    }
}

fn save_vacated_nodes(group: &mut Group) {
    let present: HashSet<_> =
        group.counted.iter().filter_map(|member| member.enrolment.identity.as_ref()).collect();
    for (identity, node) in group.memory.seats.iter().filter(|(identity, _)| !present.contains(identity)) {
        let is_there = group
            .anchors
            .iter()
            .any(|it| it.pod.enrolment.as_ref().is_some_and(|it| it.identity.as_ref() == Some(identity)));
        if is_there || !group.memory.timers.has_held(&format!("{identity} gone"), REPLACEMENT_GRACE) {
            group.saved.insert(node.clone());
        }
    }
}

/// Whether enough time has passed for all that makes up a new group to have shown itself.
fn is_complete(group: &mut Group, size: &Size) -> bool {
    let (count, timers) = (group.counted.len(), &mut group.memory.timers);
    let since = timers.since("new");
    match size {
        Size { is_known: false, .. } => {
            timers.has_held(&format!("{count} Pods"), QUIET) | timers.has_passed(since + QUIET_LIMIT)
        }
        Size { may_grow: false, .. } => true,
        Size { is_from_helm, .. } => {
            timers.has_passed(since + if *is_from_helm { SETTLE_FOR_HELM } else { SETTLE })
        }
    }
}
