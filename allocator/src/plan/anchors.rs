//! Sorts a group's Pods, and sees through those whose node is decided.

use std::time::Duration;

use cliquet_api::names::{DIRECT_DEVICE, RESERVED_TAINT};

use super::group::{Anchor, Chooser, Group, Member};
use super::notices::{Obstacle, placed};
use super::round::Round;
use super::{Topic, writes};
use crate::cluster::Host;
use crate::model::{Claim, ClaimSource, Domain, Kind, Pod, Resources};

/// How long the scheduler gets to clear a node that something else has filled.
const TAKEN_DEADLINE: Duration = Duration::from_secs(2);
/// A node that another domain is leaving is usually free sooner than this.
const WORTH_TELLING: Duration = Duration::from_secs(1);

impl<'a> Round<'a> {
    pub fn seat_anchors(&mut self, group: &mut Group<'a>) {
        let Some(domain) = group.domain else { return };
        if domain.is_ours {
            self.cluster.members(&group.key).for_each(|pod| self.sort_member(group, domain, pod));
        }
        for (claim, pod) in self.cluster.users(domain) {
            let is_listed = group.anchors.iter().any(|anchor| anchor.pod.meta.uid == pod.meta.uid);
            if let Some(channel) =
                claim.channel.as_ref().filter(|_| !is_listed && !claim.consumers.is_empty())
            {
                let is_direct = channel.device == DIRECT_DEVICE;
                group.anchors.push(Anchor {
                    pod,
                    node: &channel.node,
                    chooser: Chooser::Scheduler,
                    is_direct,
                });
            }
        }
        self.find_home(group, domain);
        let is_held =
            |node: &str| self.cluster.hosts.get(node).is_some_and(|host| host.is_held_by(&domain.meta.uid));
        group.memory.seats.retain(|_, node| is_held(node));
        for anchor in group.anchors.clone() {
            match self.seat(group, domain, anchor) {
                Ok(host) => self.see_through(group, domain, anchor, host),
                Err(obstacle) => self.unseat(group, anchor, &obstacle),
            }
        }
        let is_settled = group.is_placed
            || group
                .anchors
                .iter()
                .any(|anchor| anchor.chooser != Chooser::Allocator && !anchor.pod.meta.is_deleting);
        let is_listed = self.cluster.ledgers_of(&group.key).next().is_some();
        match !is_settled && is_listed {
            true => self.unsettled.insert(domain.meta.uid.clone()),
            false => self.unsettled.remove(&domain.meta.uid),
        };
    }

    fn sort_member(&mut self, group: &mut Group<'a>, domain: &'a Domain, pod: &'a Pod) {
        let Some(enrolment) = pod.enrolment.as_deref() else { return };
        let (is_direct, is_live) = (matches!(enrolment.claim, ClaimSource::Named(_)), !pod.meta.is_deleting);
        if !is_direct && enrolment.gate.is_none() && enrolment.released_to.is_none() {
            return;
        }
        // Until ours is its last gate, a Pod gets nothing of its own.
        let checked = match enrolment.has_other_gates {
            true => Err(None),
            false => {
                self.keep_claim(group, domain, pod).and_then(|claim| self.check_inputs(pod).map(|()| claim))
            }
        };
        let member = Member { pod, enrolment, claim: checked.clone().unwrap_or_default() };
        if is_live && enrolment.fixed_to.is_none() {
            group.counted.push(member);
        }
        let claim = match checked {
            Ok(claim) => claim,
            Err(obstacle) => {
                return obstacle.filter(|_| is_live).iter().for_each(|it| self.hold_up(group, pod, it));
            }
        };
        let allocated = claim.and_then(|claim| claim.channel.as_ref()).map(|channel| channel.node.as_str());
        let chooser = if enrolment.fixed_to.is_some() { Chooser::Creator } else { Chooser::Allocator };
        match enrolment.fixed_to.as_deref().or(pod.bound_to.as_deref()).or(pod.pinned_to()).or(allocated) {
            Some(node) => group.anchors.push(Anchor { pod, node, chooser, is_direct }),
            None if is_live => {
                group.waiting.push(member);
                group.memory.is_waiting = true;
            }
            None => {}
        }
    }

    /// Creates a Pod's direct claim, and gives it once it exists.
    fn keep_claim(
        &self,
        group: &mut Group,
        domain: &Domain,
        pod: &Pod,
    ) -> Result<Option<&'a Claim>, Option<Obstacle>> {
        let Some(ClaimSource::Named(name)) = pod.enrolment.as_ref().map(|it| &it.claim) else {
            return Ok(None);
        };
        let Some(claim) = self.cluster.direct_claim(pod) else {
            group.writes.extend((!pod.meta.is_deleting).then(|| writes::create_claim(domain, pod, name)));
            return Ok(None);
        };
        let problem = if !claim.is_owned_by(&pod.meta) {
            "belongs to something else"
        } else if claim.domain() != Some(&domain.meta.uid) || (claim.meta.is_deleting && !claim.is_allocated)
        {
            if pod.is_gated() && claim.is_allocated {
                group.writes.push(writes::deallocate_claim(claim));
            } else if pod.is_gated() && !claim.meta.is_deleting {
                group.writes.push(writes::delete("delete the claim", Kind::ResourceClaim, &claim.meta));
            }
            "is being deleted, or is for an earlier ComputeDomain of this name"
        } else {
            return Ok(Some(claim));
        };
        Err(pod
            .is_pending
            .then(|| Obstacle::new("ClaimUnusable", format!("its ResourceClaim {name} {problem}"))))
    }

    /// A pin is final, so all that bears on a gated Pod's node must be known first.
    fn check_inputs(&self, pod: &Pod) -> Result<(), Option<Obstacle>> {
        let (namespace, refuse) =
            (&pod.meta.key.namespace, |reason, message| Err(Some(Obstacle::new(reason, message))));
        if !pod.is_gated() {
            return Ok(());
        }
        for (entry, source) in &pod.shape.claims {
            let (ClaimSource::Named(name) | ClaimSource::Template(name, _)) = source;
            match self.cluster.wants(namespace, source) {
                None => {
                    return refuse(
                        "MissingClaim",
                        format!("its claim {entry} needs {name}, which does not exist"),
                    );
                }
                Some(wants) if wants.has_channel => {
                    let message = format!(
                        "its claim {entry} ({name}) asks for an IMEX channel too; remove it or the index"
                    );
                    return refuse("SecondChannel", message);
                }
                Some(_) => {}
            }
        }
        match pod.shape.volumes.iter().find(|name| self.cluster.volume_reach(namespace, name).is_none()) {
            Some(name) => refuse("MissingVolume", format!("its PersistentVolumeClaim {name} does not exist")),
            None => Ok(()),
        }
    }

    fn find_home(&self, group: &mut Group<'a>, domain: &'a Domain) {
        let chosen = domain.choice.as_ref().map(|(clique, _)| clique.as_str());
        let ours =
            group.anchors.iter().filter(|it| it.chooser == Chooser::Allocator && !it.pod.meta.is_deleting);
        let hosts: Vec<_> = ours.filter_map(|anchor| self.cluster.hosts.get(anchor.node)).collect();
        let held: Vec<_> =
            hosts.iter().filter(|host| host.is_held_by(&domain.meta.uid)).map(|it| it.clique()).collect();
        let any = hosts.iter().map(|host| host.clique()).find(|clique| !clique.is_empty());
        group.home =
            chosen.filter(|clique| held.contains(clique)).or(held.first().copied()).or(chosen).or(any);
        group.is_placed = hosts.iter().any(|host| Some(host.clique()) == group.home);
    }

    /// Makes the anchor's node a member of the domain.
    fn seat(
        &mut self,
        group: &mut Group<'a>,
        domain: &'a Domain,
        anchor: Anchor,
    ) -> Result<&'a Host, Obstacle> {
        let refuse =
            |reason, problem: &str| Err(Obstacle::new(reason, format!("its node {} {problem}", anchor.node)));
        let host = match self.cluster.hosts.get(anchor.node) {
            Some(host) if host.is_off_fabric() && anchor.chooser != Chooser::Allocator => return Ok(host),
            Some(host) if !host.clique().is_empty() => host,
            _ => return refuse("NoFabric", "is in no clique, or does not run cliquet-plugin"),
        };
        let is_ours = anchor.chooser == Chooser::Allocator;
        if let Some(trouble) = host.trouble.filter(|_| is_ours && anchor.pod.is_gated()) {
            return refuse("NodeLost", &format!("is one of those {trouble}"));
        }
        if !host.is_held_by(&domain.meta.uid) {
            if anchor.pod.meta.is_deleting {
                return refuse("NodeLost", "has left the domain");
            } else if is_ours && group.home != Some(host.clique()) {
                return refuse("NodeLost", "is not in the clique of its group");
            } else if anchor.chooser == Chooser::Scheduler && group.is_placed {
                return refuse(
                    "MixedPlacement",
                    "was chosen by the scheduler, but Cliquet places this domain's Pods",
                );
            }
            let is_first = is_ours && !self.holds_any(group, host.clique());
            self.acquire(group, domain, host.clique(), &[(host, anchor.is_direct)], is_first)?;
            group.memory.is_waiting = true;
        }
        group.kept.insert(host.id);
        let identity = anchor.pod.enrolment.as_ref().and_then(|enrolment| enrolment.identity.clone());
        group.memory.seats.extend(identity.map(|identity| (identity, host.name.clone())));
        Ok(host)
    }

    /// Whether the stored ledger gives the group a node in this clique for a live Pod that we placed.
    fn holds_any(&self, group: &Group, clique: &str) -> bool {
        let ours =
            group.anchors.iter().filter(|it| it.chooser == Chooser::Allocator && !it.pod.meta.is_deleting);
        let mut hosts = ours.filter_map(|anchor| self.cluster.hosts.get(anchor.node));
        hosts.any(|host| host.clique() == clique && host.is_held_by(group.uid()))
    }

    fn see_through(&mut self, group: &mut Group<'a>, domain: &'a Domain, anchor: Anchor<'a>, host: &'a Host) {
        let pod = anchor.pod;
        let Some(enrolment) = pod.enrolment.as_deref() else { return };
        if pod.meta.is_deleting || anchor.chooser == Chooser::Scheduler {
            return;
        }
        if pod.node().is_none() {
            self.arriving.push((host.id, pod.shape.clone()));
        }
        self.send_to(group, domain, Member { pod, enrolment, claim: self.cluster.direct_claim(pod) }, host);
        if pod.bound_to.is_some() || anchor.chooser == Chooser::Creator {
            return;
        }
        // A taint that kept the node for this Pod stays until the Pod is bound.
        if group.memory.reserved.contains_key(&host.name) {
            group.guarded.insert(host.id);
        }
        if let Some(why) = pod.unschedulable.as_ref().filter(|_| pod.nominated_to.is_none()) {
            let bound = host.residents.iter().filter(|other| other.bound_to.is_some());
            let used = Resources::sum(bound.map(|other| &other.shape.request));
            let lacks = |node: &std::sync::Arc<crate::model::Node>| {
                pod.shape.request.shortage(&node.allocatable, &used).is_some()
            };
            let is_hopeless =
                host.trouble.is_some() || (host.node.as_ref().is_some_and(lacks) && !host.has_terminating);
            let deadline = if is_hopeless { TAKEN_DEADLINE } else { self.settings.bind_deadline };
            let message = format!("it is pinned to node {}, which the scheduler refuses: {why}", host.name);
            self.give_up_on(group, pod, &Obstacle::new("NodeLost", message), deadline);
        }
    }

    /// Takes a Pod's next step towards a node, once the stored ledger allows it: allocate its claim, then release it.
    pub fn send_to(&mut self, group: &mut Group<'a>, domain: &Domain, member: Member, host: &Host) {
        let Member { pod, enrolment, claim } = member;
        if !host.is_off_fabric() && !host.is_held_by(&domain.meta.uid) {
            return;
        }
        let mut taints = host.node.iter().flat_map(|node| &node.taints);
        let is_barred =
            taints.any(|taint| taint.key == RESERVED_TAINT && taint.value.as_ref() != Some(&domain.meta.uid));
        match (claim, &enrolment.claim) {
            (Some(claim), _) if !claim.is_allocated => {
                group.writes.push(writes::allocate_claim(claim, domain, pod, &host.name))
            }
            (None, ClaimSource::Named(_)) => {}
            _ if enrolment.gate.is_none() && enrolment.released_to.is_some() => {}
            _ if is_barred && enrolment.gate.is_some() => group.memory.is_waiting = true,
            _ => {
                group.writes.push(writes::release_pod(pod, enrolment, domain, &host.name));
                let message = format!("released to node {} in clique {}", host.name, host.clique());
                self.plan.notices.push(placed(Kind::Pod, &pod.meta, message));
            }
        }
    }

    fn unseat(&mut self, group: &mut Group<'a>, anchor: Anchor<'a>, obstacle: &Obstacle) {
        let pod = anchor.pod;
        group.memory.is_waiting |= !pod.meta.is_deleting;
        if pod.meta.is_deleting || !pod.is_pending {
            return;
        }
        match (anchor.chooser, self.cluster.direct_claim(pod)) {
            (Chooser::Allocator, Some(claim)) if pod.is_gated() => {
                group.writes.push(writes::deallocate_claim(claim))
            }
            // A replacement would only come back to the same node, or in the same way.
            _ if anchor.chooser == Chooser::Creator || obstacle.reason == "MixedPlacement" => {
                self.hold_up(group, pod, obstacle);
            }
            _ => self.give_up_on(group, pod, obstacle, self.settings.bind_deadline),
        }
    }

    /// A pin cannot be undone, so the only cure is a new Pod.
    fn give_up_on(&mut self, group: &mut Group<'a>, pod: &Pod, obstacle: &Obstacle, deadline: Duration) {
        let stuck = format!("stuck {}", pod.meta.uid);
        if !group.memory.timers.has_held(&stuck, WORTH_TELLING) {
            return;
        }
        if pod.controller.is_none() {
            let message = format!(
                "{}. No controller would replace this Pod, so recreate it by hand",
                obstacle.message.trim_end_matches('.')
            );
            return self.hold_up(group, pod, &Obstacle::new(obstacle.reason, message));
        }
        self.hold_up(group, pod, obstacle);
        if group.memory.timers.has_held(&stuck, deadline) {
            let evicted =
                Obstacle::new("Replaced", format!("evicted, to be placed afresh: {}", obstacle.message));
            self.plan.notices.push(evicted.about(Kind::Pod, &pod.meta, Topic::Eviction));
            group.writes.push(writes::evict(pod));
        }
    }
}
