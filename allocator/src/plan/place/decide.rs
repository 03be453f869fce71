//! The decision itself, which changes nothing: seats now, room soon, preemption, or waiting.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::Host;
use crate::model::{Pod, Shape};
use crate::plan::Forecast;
use crate::plan::fit::{Need, Outlook, Packing, Victims};
use crate::plan::group::{Chooser, Group, Member};
use crate::plan::notices::{Obstacle, counted, listed, named_for};
use crate::plan::preempt::{Preemption, Unit, victims};
use crate::plan::round::Round;
use crate::plan::search::{Search, Taste, hosts_in_order};

/// A node that can be had now. Without a member it is kept for a Pod to come.
pub(super) struct Seat<'a> {
    pub host: &'a Host,
    pub shape: Arc<Shape>,
    pub member: Option<Member<'a>>,
    pub is_direct: bool,
}

#[derive(Default)]
pub(super) struct Decision<'a> {
    pub seats: Vec<Seat<'a>>,
    /// Nodes to keep from later groups until they can be had.
    pub awaited: Vec<&'a Host>,
    /// Their clique, if they are only being saved up, with no end in sight.
    pub draining: Option<&'a str>,
    pub victims: Vec<Unit<'a>>,
    pub held_up: Vec<(&'a Pod, Obstacle)>,
    /// If no clique has room, the one that the Pods are told of.
    pub roomiest: Option<&'a str>,
    /// Whether it was the group's turn to have a clique drained.
    pub may_drain: bool,
}

/// What is known of a group when it is decided on.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub is_size_known: bool,
    /// Whether all that makes it up has had time to show itself.
    pub is_due: bool,
    pub is_starving: bool,
    /// How many further Pods its owners are going to make or let go once these run.
    pub promised: usize,
}

impl<'a> Decision<'a> {
    pub fn forecast(&self) -> Forecast {
        let awaited = self.awaited.iter().copied().filter(|_| self.draining.is_none());
        let hosts: Vec<_> = self.seats.iter().map(|seat| seat.host).chain(awaited).collect();
        Forecast {
            clique: hosts.first().map(|host| host.clique().to_owned()),
            nodes: hosts.iter().map(|host| host.name.clone()).collect(),
            victims: self
                .victims
                .iter()
                .flat_map(|unit| &unit.pods)
                .map(|pod| pod.meta.key.to_string())
                .collect(),
            ..Forecast::default()
        }
    }

    fn seat(&mut self, seats: &[(&Need<'a>, &'a Host)]) {
        let seat = |(need, host): &(&Need<'a>, &'a Host)| Seat {
            host,
            shape: need.shape.clone(),
            member: need.member,
            is_direct: need.is_direct,
        };
        self.seats.extend(seats.iter().map(seat));
    }

    fn hold_up(&mut self, needs: &[&Need<'a>], obstacle: &Obstacle) {
        self.held_up
            .extend(needs.iter().filter_map(|need| need.member).map(|member| (member.pod, obstacle.clone())));
    }
}

impl<'a> Round<'a> {
    pub(super) fn decide(
        &self,
        group: &Group<'a>,
        needs: &[Need<'a>],
        standing: Standing,
        among: Option<&[&'a str]>,
    ) -> Decision<'a> {
        let mut decision = Decision::default();
        let mut search = Search {
            cluster: self.cluster,
            uid: group.uid(),
            base: Packing::new(self, group),
            needs: needs.iter().collect(),
            confined_to: group.home.filter(|home| group.is_placed || self.is_leaving(group, home)),
            among,
            favourite: group.home.filter(|home| self.is_committed(group, home)),
            taste: if standing.is_size_known { Taste::Tightest } else { Taste::Emptiest },
        };
        if group.is_placed || group.waiting.is_empty() {
            self.fill_home(group, &mut search, &mut decision);
        } else if !standing.is_due {
            // Until it is known what comes, the group keeps what it has.
            let own = group.home.into_iter().flat_map(|home| self.cluster.hosts.in_clique(home));
            decision.awaited.extend(own.filter(|host| {
                host.is_held_by(search.uid) && search.base.check_host(host, Outlook::Now).is_ok()
            }));
            return decision;
        } else if let Some(packing) = search.best(Outlook::Now) {
            decision.seat(&packing.seats);
            return decision;
        }
        if !search.needs.is_empty() {
            let obstacle = self.make_room(group, &search, standing, &mut decision);
            decision.hold_up(&search.needs, &obstacle);
        }
        decision
    }

    /// Whether terminating Pods still run in that clique. One on a dead node may never end, and does not count.
    fn is_leaving(&self, group: &Group, clique: &str) -> bool {
        let ours = group.anchors.iter().filter(|anchor| anchor.chooser == Chooser::Allocator);
        let mut hosts = ours.filter_map(|anchor| self.cluster.hosts.get(anchor.node));
        hosts.any(|host| host.clique() == clique && host.is_up())
    }

    /// Whether a first placement in that clique is under way.
    fn is_committed(&self, group: &Group, clique: &str) -> bool {
        let chosen = group.domain.and_then(|domain| domain.choice.as_ref()).map(|(_, version)| *version);
        let ledger = self.cluster.ledger(clique);
        ledger.is_some_and(|ledger| {
            Some(ledger.meta.version) == chosen || ledger.spec.domain(group.uid()).is_some()
        })
    }

    /// Seats what fits in the group's clique, Pod by Pod. It leaves in the search the Pods that do not.
    fn fill_home<'r>(&self, group: &Group<'a>, search: &mut Search<'r, 'a>, decision: &mut Decision<'a>) {
        let all = hosts_in_order(self.cluster, group.home.unwrap_or_default(), search.uid);
        let own: Vec<_> = all.iter().copied().filter(|host| host.is_held_by(search.uid)).collect();
        let last_node = |need: &Need<'a>| {
            let node = group.memory.seats.get(need.member?.enrolment.identity.as_ref()?)?;
            own.iter().copied().find(|host| host.name == *node)
        };
        let go_back = |packing: &mut Packing<'r, 'a>, need| {
            packing.seat(need, last_node(need).as_slice(), Outlook::Now)
        };
        // As at first placement, so that a small Pod that comes early does not take a large one's node.
        let mut whole = search.base.clone();
        if search.needs.iter().all(|need| go_back(&mut whole, need) || whole.seat(need, &own, Outlook::Now)) {
            search.needs.clear();
            return decision.seat(&whole.seats);
        }

        let (mut waiting, missing): (Vec<_>, Vec<_>) =
            search.needs.iter().copied().partition(|need| need.member.is_some());
        let (packing, nobody) = (&mut search.base, Victims::new());
        let unsaved = |hosts: &[&'a Host]| {
            hosts.iter().copied().filter(|host| !group.saved.contains(&host.name)).collect::<Vec<_>>()
        };
        let (open, all) = (unsaved(&own), unsaved(&all));
        waiting.retain(|need| !go_back(packing, need));
        waiting.retain(|need| !packing.seat(need, &open, Outlook::Now));
        decision.seat(&packing.seats);
        // A replacement waits for its forerunner's node, where IMEX keeps running.
        waiting.retain(|need| {
            let is_seated = packing.seat(need, &open, Outlook::After(&nobody));
            if let Some((_, host)) = packing.seats.last().filter(|_| is_seated) {
                let message = format!("waits for a terminating Pod to leave its node {}", host.name);
                decision.hold_up(&[need], &Obstacle::new("RoomComing", message));
                decision.awaited.push(host);
            }
            !is_seated
        });
        let given = packing.seats.len();
        waiting.retain(|need| !packing.seat(need, &all, Outlook::Now));
        // Nodes are kept for missing Pods, but after first placement never taken for them.
        for alike in missing.chunk_by(|one, other| Arc::ptr_eq(&one.shape, &other.shape)) {
            let _ = alike.iter().all(|need| packing.seat(need, &own, Outlook::Now));
        }
        decision.seat(&packing.seats[given..]);
        search.needs = waiting;
    }

    /// For Pods that do not fit now. It returns what to tell them.
    fn make_room(
        &self,
        group: &Group<'a>,
        search: &Search<'_, 'a>,
        standing: Standing,
        decision: &mut Decision<'a>,
    ) -> Obstacle {
        let mut await_room = |packing: &Packing<'_, 'a>| {
            let hosts: Vec<_> =
                packing.seats[search.base.seats.len()..].iter().map(|(_, host)| *host).collect();
            decision.awaited.extend(&hosts);
            hosts.first().map_or("", |host| host.clique())
        };
        if let Some(packing) = search.best(Outlook::After(&victims(&self.doomed))) {
            let is_busy =
                |(need, host): &&(&Need<'a>, &'a Host)| search.base.check(need, host, Outlook::Now).is_err();
            let busy: BTreeSet<_> =
                packing.seats.iter().filter(is_busy).map(|(_, host)| &host.name).collect();
            let clique = await_room(&packing);
            let message =
                format!("has room in clique {clique} once what is ending on {} is gone", listed(busy));
            return Obstacle::new("RoomComing", message);
        }
        decision.roomiest = search.roomiest();
        let (mut obstacle, priority) = (search.explain(decision.roomiest, group.is_placed), group.priority());
        if obstacle.reason == "TooLarge" {
            return obstacle;
        }
        if self.cluster.lowest_priority().is_some_and(|lowest| lowest < priority)
            && group.memory.eviction.is_none()
        {
            let bar = self.bar_to_preemption(group, &search.needs, standing.promised);
            let why_not = match bar.map_or_else(|| Ok(search.preempt(priority, &self.doomed)), Err) {
                Ok(Preemption::Evict(units, packing)) => {
                    let pods = counted(units.iter().map(|unit| unit.pods.len()).sum::<usize>(), "Pod");
                    let names = named_for(&group.key.namespace, units.iter().map(|unit| unit.name));
                    let message = format!(
                        "preempts {pods} of lower priority in clique {}: {names}",
                        await_room(&packing)
                    );
                    decision.victims = units;
                    return Obstacle::new("Preempting", message);
                }
                Ok(Preemption::Protected) => "preempting would break a PodDisruptionBudget".to_owned(),
                Ok(Preemption::Useless) => "preempting Pods of lower priority would not make room".to_owned(),
                Err(bar) => bar,
            };
            obstacle.message += &format!("; {why_not}");
        }
        decision.may_drain = standing.is_starving && !self.is_draining;
        if decision.may_drain {
            decision.draining = search.clique_to_drain(group.memory.draining.as_deref());
            if let Some(clique) = decision.draining {
                decision.awaited.extend(search.nodes_to_save(clique));
                obstacle.message += &format!("; nodes that come free in {clique} are saved for it");
            }
        }
        obstacle
    }
}
