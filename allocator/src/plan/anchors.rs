//! Makes the nodes of Pods whose node is decided members of their domain.

use super::confinement::is_confined;
use super::group::{Anchor, Chooser, Group};
use super::notices::Obstacle;
use super::replace::resume_tracking;
use super::round::Round;
use crate::cluster::Host;
use crate::model::Domain;
use cliquet_api::names::DIRECT_DEVICE;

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
            resume_tracking(group, anchor.pod);
        }
        let is_settled = group.is_placed
            || group
                .anchors
                .iter()
                .any(|anchor| anchor.chooser != Chooser::Allocator && !anchor.pod.meta.is_deleting);
        let is_listed = self.cluster.ledgers_of(&group.key).next().is_some();
        // On a shared node, a placed group keeps others off only for the moment that its release takes.
        let is_sharing = self.cluster.ledgers_of(&group.key).all(|ledger| ledger.spec.shared.is_some());
        match is_listed && (!is_settled || (is_sharing && !group.memory.keeps_room)) {
            true => self.unsettled.insert(domain.meta.uid.clone()),
            false => self.unsettled.remove(&domain.meta.uid),
        };
    }

    fn find_home(&self, group: &mut Group<'a>, domain: &'a Domain) {
        let chosen = domain.choice.as_ref().map(|(clique, _)| clique.as_str());
        let ours =
            group.anchors.iter().filter(|it| it.chooser == Chooser::Allocator && !it.pod.meta.is_deleting);
        let host_of = |anchor: &Anchor| self.cluster.hosts.get(anchor.node);
        let hosts: Vec<_> = ours.clone().filter_map(host_of).collect();
        // A Pod that runs is not given up for a choice that has come to nothing.
        let started = ours.filter(|anchor| anchor.pod.started.is_some()).filter_map(host_of);
        let running = started.map(Host::clique).find(|clique| !clique.is_empty());
        // The ledger still knows the clique of a node whose plugin is silent.
        let holders = hosts
            .iter()
            .flat_map(|host| &host.holders)
            .filter(|it| it.uid == domain.meta.uid && !it.is_leaving);
        let held: Vec<_> = holders.map(|holder| holder.clique.as_str()).collect();
        let any = hosts.iter().map(|host| host.clique()).find(|clique| !clique.is_empty());
        group.home = chosen
            .filter(|clique| held.contains(clique))
            .or(held.first().copied())
            .or(running)
            .or(chosen)
            .or(any);
        group.is_placed = !held.is_empty() || hosts.iter().any(|host| Some(host.clique()) == group.home);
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
            // As under NVIDIA's driver, a hand-written claim starts there with no channel.
            Some(host) if host.is_off_fabric() && !domain.is_ours => return Ok(host),
            Some(host) if host.is_off_fabric() => return refuse("NoFabric", "has no NVLink fabric"),
            Some(host) if !host.clique().is_empty() => host,
            _ => return refuse("NoFabric", "is in no clique, or does not run cliquet-plugin"),
        };
        let is_ours = anchor.chooser == Chooser::Allocator;
        if let Some(trouble) = host.trouble.filter(|_| is_ours && anchor.pod.is_gated()) {
            return refuse("NodeLost", &format!("is one of those {trouble}"));
        }
        if !host.is_held_by(&domain.meta.uid) {
            if let Some(obstacle) = self.migration_obstacle(domain, host) {
                return Err(obstacle);
            } else if anchor.pod.meta.is_deleting {
                return refuse("NodeLost", "has left the domain");
            } else if is_ours && group.home != Some(host.clique()) {
                return refuse("NodeLost", "is not in the clique of its group");
            } else if anchor.chooser == Chooser::Scheduler && group.is_placed {
                return refuse(
                    "MixedPlacement",
                    "was chosen by the scheduler, but Cliquet places this domain's Pods",
                );
            }
            if let Some(flaw) = host.flaw().filter(|_| anchor.pod.started.is_none()) {
                return refuse(flaw.reason, &format!("takes no domain: {}", flaw.detail));
            }
            // One that runs is entered wherever it is, as after a lost ledger.
            let is_first = match is_confined(domain, &anchor) && anchor.pod.started.is_none() {
                true => self.admit_to_clique(group, domain, host)?,
                false => is_ours && !self.holds_any(group, host.clique()),
            };
            self.could_enter(domain, host, anchor.is_direct)?;
            // If another group of this plan was quicker, the next plan sees that.
            let _ = self.acquire(group, domain, host.clique(), &[(host, anchor.is_direct)], is_first);
            group.memory.is_waiting = true;
        }
        group.kept.insert(host.id);
        let identity = anchor.pod.enrolment.as_ref().and_then(|enrolment| enrolment.identity.clone());
        group.memory.seats.extend(identity.map(|identity| (identity, host.name.clone())));
        Ok(host)
    }

    /// Whether the stored ledger gives the group a node in this clique for a live Pod that we placed.
    pub fn holds_any(&self, group: &Group, clique: &str) -> bool {
        let ours =
            group.anchors.iter().filter(|it| it.chooser == Chooser::Allocator && !it.pod.meta.is_deleting);
        let mut hosts = ours.filter_map(|anchor| self.cluster.hosts.get(anchor.node));
        hosts.any(|host| host.clique() == clique && host.is_held_by(group.uid()))
    }
}
