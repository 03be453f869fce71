//! Judges by brute force whether a group that waits for room is right to.

use std::collections::BTreeMap;

use cliquet_api::names::{RESERVED_TAINT, annotation};
use cliquet_planner::model::Kind;
use serde_json::Value;

use super::Schedule;
use super::gangs::{domain_of, gang_of, group_of};
use super::node::CHANNELS;
use super::users::HAND_WRITTEN;
use crate::brute_force::{Occupied, Rack, fits, gang_fits, takes};
use crate::build::{Json, clique_id, rack_of};

fn priority(pod: &Value) -> usize {
    pod["spec"]["priority"].count()
}

impl Schedule {
    /// Whether the scheduler would bind a Pod to the node that it is pinned to.
    pub(super) fn has_room_on(&self, node: &str, pod: &Value) -> bool {
        self.world
            .get(Kind::Node, node)
            .is_some_and(|node| takes(&self.world, &self.occupied(node, |_| true), pod))
    }

    /// Panics if a group is called too large, or told that there is no room, although it fits.
    pub(super) fn check_groups_that_fit_are_placed(&self) {
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        for pod in self.world.all(Kind::Pod).filter(|pod| !pod["spec"]["schedulingGates"].items().is_empty())
        {
            waiting.entry(domain_of(pod)).or_default().push(pod);
        }
        // A Pod of an earlier group of that name may state a size that is never reached.
        waiting.retain(|domain, _| {
            let pods = Vec::from_iter(self.world.all(Kind::Pod).filter(|pod| domain_of(pod) == *domain));
            let is_sized = |pod: &&Value| {
                pod["metadata"]["annotations"][annotation::SIZE].text().parse() == Ok(pods.len())
            };
            pods.iter().all(is_sized) || (domain.starts_with(HAND_WRITTEN) && gang_of(domain).is_none())
        });
        for (domain, mut pods) in waiting {
            // The Pods of two groups of one name go by the lower priority.
            pods.sort_by_key(|pod| priority(pod));
            let why = self.leaders[0].0.why(pods[0].name());
            let mut racks = 1..=super::RACKS.len();
            let wrong = match why.split(':').next() {
                Some("TooLarge") => racks.find(|rack| fits(&self.world, &pods, &mut self.empty_nodes(*rack))),
                Some("NoRoom" | "Outgrown" | "CliqueShort" | "MoveBlocked") => {
                    racks.find(|rack| fits(&self.world, &pods, &mut self.open_nodes(*rack, pods[0])))
                }
                _ => None,
            };
            assert_eq!(wrong, None, "invariant 9: {domain} fits in this rack, and was told {why:?}");
        }
    }

    /// The same for each gang that waits as a whole.
    pub(super) fn check_gangs_that_fit_are_placed(&self) {
        for (gang, mut pods) in self.waiting_gangs() {
            pods.sort_by_key(|pod| domain_of(pod));
            let why = self.leaders[0].0.why(pods[0].name());
            let is_ideal = why.starts_with("TooLarge");
            let rack = |rack| Rack {
                nodes: if is_ideal { self.empty_nodes(rack) } else { self.open_nodes(rack, pods[0]) },
                channels: if is_ideal { usize::MAX } else { self.channels_left(rack, pods[0]) },
                is_shared: self.world.ledger(&clique_id(rack)).shared.is_some(),
            };
            let mut racks = Vec::from_iter((1..=super::RACKS.len()).map(rack));
            assert!(
                !gang_fits(&self.world, &pods, &mut racks, None),
                "invariant 9: {gang} fits, and was told {why:?}"
            );
        }
    }

    fn nodes_of(&self, rack: usize) -> impl Iterator<Item = &Value> {
        self.world.all(Kind::Node).filter(move |node| rack_of(node.name()) == rack)
    }

    fn occupied<'w>(&'w self, node: &'w Value, stays: impl Fn(&Value) -> bool) -> Occupied<'w> {
        let pods = self.world.all(Kind::Pod).filter(|pod| pod["spec"]["nodeName"] == node.name());
        (node, pods.filter(|pod| stays(pod)).collect())
    }

    fn empty_nodes(&self, rack: usize) -> Vec<Occupied<'_>> {
        self.nodes_of(rack).map(|node| (node, Vec::new())).collect()
    }

    fn bound_pods(&self, group: &str) -> Vec<&Value> {
        let bound = self.world.all(Kind::Pod).filter(|pod| pod["spec"]["nodeName"].is_string());
        bound.filter(|pod| group_of(domain_of(pod)) == group).collect()
    }

    /// Whether a domain is another group's, and one that a waiting Pod's may preempt.
    fn is_victim_of(&self, waiting: &Value, domain: &str) -> bool {
        let pods = self.bound_pods(group_of(domain));
        let may_go = |pod: &&Value| priority(pod) < priority(waiting) && !self.world.is_protected(pod);
        !domain.is_empty()
            && group_of(domain) != group_of(domain_of(waiting))
            && !pods.is_empty()
            && pods.iter().all(may_go)
    }

    fn channels_left(&self, rack: usize, waiting: &Value) -> usize {
        let ledger = self.world.ledger(&clique_id(rack));
        let others = ledger
            .domains
            .iter()
            .filter(|it| it.name != domain_of(waiting) && !self.is_victim_of(waiting, &it.name));
        ledger.shared.as_ref().map_or(usize::MAX, |_| (CHANNELS as usize - 1).saturating_sub(others.count()))
    }

    /// The nodes of a rack that a waiting Pod's group may have, without the groups that it may preempt.
    fn open_nodes(&self, rack: usize, waiting: &Value) -> Vec<Occupied<'_>> {
        let own = group_of(domain_of(waiting));
        let is_elsewhere =
            self.bound_pods(own).iter().any(|pod| rack_of(pod["spec"]["nodeName"].text()) != rack);
        if is_elsewhere || self.channels_left(rack, waiting) == 0 {
            return Vec::new();
        }
        let is_victim = |domain: &str| self.is_victim_of(waiting, domain);
        let ledger = self.world.ledger(&clique_id(rack));
        let is_own = |uid: &Value| {
            self.world
                .all(Kind::ComputeDomain)
                .any(|it| it["metadata"]["uid"] == *uid && group_of(it.name()) == own)
        };
        let is_open = |node: &&Value| {
            let mut others = ledger
                .holders(node.name())
                .filter(|(it, _)| group_of(&it.name) != own && !is_victim(&it.name));
            let spare = node["metadata"]["annotations"][annotation::SPARE_FOR].text().split_once(' ');
            let mut taints = node["spec"]["taints"].items().iter().filter(|it| it["key"] == RESERVED_TAINT);
            others.all(|(_, member)| ledger.shared.is_some() && !member.expecting)
                && taints.all(|taint| is_own(&taint["value"]))
                && !self.history.lost_imex.contains(node.name())
                && spare.is_none_or(|(uid, _)| is_own(&uid.into()))
        };
        let open = self.nodes_of(rack).filter(is_open);
        open.map(|node| self.occupied(node, |pod| !is_victim(domain_of(pod)))).collect()
    }
}
