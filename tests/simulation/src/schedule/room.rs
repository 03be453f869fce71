//! Judges by brute force whether a group that waits for room is right to.

use std::collections::BTreeMap;

use cliquet_api::names::{RESERVED_TAINT, annotation, label};
use cliquet_planner::model::Kind;
use serde_json::Value;

use super::Schedule;
use crate::brute_force::{Occupied, fits, takes};
use crate::build::{Json, clique_id, rack_of};

fn domain_of(pod: &Value) -> &str {
    pod["metadata"]["labels"][label::DOMAIN].text()
}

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
            pods.iter()
                .all(|pod| pod["metadata"]["annotations"][annotation::SIZE].text().parse() == Ok(pods.len()))
        });
        for (domain, pods) in waiting {
            let why = self.leaders[0].0.why(pods[0].name());
            let mut racks = 1..=super::RACKS.len();
            let wrong = match why.split(':').next() {
                Some("TooLarge") => racks.find(|rack| fits(&self.world, &pods, &mut self.empty_nodes(*rack))),
                Some("NoRoom") => {
                    racks.find(|rack| fits(&self.world, &pods, &mut self.open_nodes(*rack, pods[0])))
                }
                _ => None,
            };
            assert_eq!(wrong, None, "invariant 9: {domain} fits in this rack, and was told {why:?}");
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

    /// The nodes of a rack that a waiting Pod's group may have, without the groups that it may preempt.
    fn open_nodes(&self, rack: usize, waiting: &Value) -> Vec<Occupied<'_>> {
        let own = domain_of(waiting);
        let pods_of = |domain: &str| {
            let bound = self.world.all(Kind::Pod).filter(|pod| pod["spec"]["nodeName"].is_string());
            Vec::from_iter(bound.filter(|pod| domain_of(pod) == domain))
        };
        if pods_of(own).iter().any(|pod| rack_of(pod["spec"]["nodeName"].text()) != rack) {
            return Vec::new();
        }
        let is_victim = |domain: &str| {
            let pods = pods_of(domain);
            let may_go = |pod: &&Value| priority(pod) < priority(waiting) && !self.world.is_protected(pod);
            !domain.is_empty() && domain != own && !pods.is_empty() && pods.iter().all(may_go)
        };
        let ledger = self.world.ledger(&clique_id(rack));
        let own_uid = self.world.get(Kind::ComputeDomain, own).map(|it| &it["metadata"]["uid"]);
        let is_open = |node: &&Value| {
            let mut others =
                ledger.holders(node.name()).filter(|(it, _)| it.name != own && !is_victim(&it.name));
            let mut taints = node["spec"]["taints"].items().iter().filter(|it| it["key"] == RESERVED_TAINT);
            others.all(|(_, member)| ledger.shared.is_some() && !member.expecting)
                && taints.all(|taint| Some(&taint["value"]) == own_uid)
        };
        let open = self.nodes_of(rack).filter(is_open);
        open.map(|node| self.occupied(node, |pod| !is_victim(domain_of(pod)))).collect()
    }
}
