//! Failed nodes, drains and moves: causing them, and what must hold for them.

use std::collections::BTreeMap;

use cliquet_api::names::{RESERVED_TAINT, annotation};
use cliquet_api::resources::{MoveCause, MovePhase, MoveSpec};
use cliquet_planner::model::Kind;
use cliquet_planner::writes::{Action, Write};
use serde::Deserialize;
use serde_json::{Value, json};

use super::gangs::{domain_in, domain_of, segment_of};
use super::sandbox::Stage;
use super::{Part, Schedule};
use crate::build::{Json, clique_id, drain, indexed, node_conditions, rack_of, stateful_set};
use crate::controllers::pods_of;
use crate::world::Cluster;

fn policy(pod: &Value) -> &str {
    pod["metadata"]["annotations"][annotation::RECOVERY].as_str().unwrap_or("wait")
}

impl Schedule {
    /// One that is not reported is out of reach, and its kubelet does nothing for a time.
    pub(super) fn fail_node(&mut self, index: usize, is_reported: bool) {
        let node = &mut self.nodes[index];
        node.was_unwell = true;
        self.history.failed_nodes.insert(node.name.clone());
        if !is_reported {
            self.history.unreachable_nodes.insert(node.name.clone());
            self.hung.insert(Part::Kubelet(index), 64);
        }
        let conditions = if is_reported {
            node_conditions(true, &["GpuNvlinkWatch"])
        } else {
            node_conditions(false, &[])
        };
        self.world.patch(Kind::Node, &node.name, conditions);
    }

    pub(super) fn drain_rack(&mut self, rack: usize) {
        let ignores_budgets = self.rng.bool();
        self.nodes
            .iter_mut()
            .filter(|node| rack_of(&node.name) == rack)
            .for_each(|node| node.was_unwell = true);
        self.history.drained_cliques.insert((clique_id(rack), ignores_budgets));
        self.world.remove(Kind::Drain, &clique_id(rack));
        self.world.create(drain(rack, self.world.now, ignores_budgets));
    }

    /// Few faults at random would both meet a job and last long enough to move it.
    pub(super) fn strike_a_job(&mut self) {
        let busy = (0..self.nodes.len()).filter(|at| !self.nodes[*at].sandboxes.is_empty());
        match (self.rng.choice(Vec::from_iter(busy)), self.rng.u8(..5)) {
            (Some(index), 0 | 3) => self.drain_rack(rack_of(&self.nodes[index].name)),
            (Some(index), kind @ 1..=2) => self.fail_node(index, kind == 1),
            _ => return,
        }
        for _ in 0..self.rng.usize(..12) {
            self.world.now += std::time::Duration::from_millis(100);
            self.take_round();
        }
    }

    /// Few groups at random would leave a node free in each rack, and be followed by one that needs them together.
    pub(super) fn scatter_free_nodes(&mut self) {
        let cordoned = ["rack1-node2", "rack3-node2"];
        let cordon = |world: &mut Cluster, is_on: bool| {
            cordoned
                .iter()
                .for_each(|node| world.patch(Kind::Node, node, json!({"spec": {"unschedulable": is_on}})));
        };
        cordon(&mut self.world, true);
        for (index, count) in [3, 1, 1, 2].into_iter().enumerate() {
            let recovery = if self.rng.u8(..4) == 0 { "wait" } else { "move" };
            let template = indexed(index, 4)
                .annotated(annotation::SIZE, count)
                .annotated(annotation::RECOVERY, recovery);
            let set = stateful_set(&format!("g{index}"), count, &template);
            self.wanted.extend(pods_of(&set).into_iter().map(|pod| (pod.name().to_owned(), pod)));
            self.world.create(set);
            self.settle();
        }
        cordon(&mut self.world, false);
    }

    pub(super) fn note_new_pod(&mut self, name: &str) {
        let movable = self.world.get(Kind::Pod, name).filter(|pod| policy(pod) == "move");
        self.history.movable.extend(movable.map(|pod| domain_of(pod).to_owned()));
    }

    /// For a write that has just been stored.
    pub(super) fn check_stored_move(&mut self, write: &Write) {
        let (history, Some(stored)) = (&mut self.history, self.world.get(write.kind, &write.key.name)) else {
            return;
        };
        if write.kind == Kind::Node
            && stored["spec"]["taints"].items().iter().any(|it| it["key"] == RESERVED_TAINT)
        {
            history.tainted_nodes.insert(write.key.name.clone());
        }
        let spec = (write.kind == Kind::Move)
            .then(|| MoveSpec::deserialize(&stored["spec"]).expect("the planner wrote it"));
        let Some(spec) = spec.filter(|it| it.phase == MovePhase::Evicting) else { return };
        let is_allowed = match spec.cause {
            MoveCause::Fault => history.movable.contains(domain_in(&spec.domain)),
            MoveCause::Drain => history.drained_cliques.contains(&(spec.from.clone(), spec.ignores_budgets)),
            MoveCause::NeverWhole => true,
            MoveCause::Repack => {
                history.repacked.insert(spec.domain.clone());
                self.world.settings.repacks_per_hour > 0 && history.movable.contains(domain_in(&spec.domain))
            }
        };
        assert!(is_allowed, "invariant 12: nothing allows {spec:?}");
        let is_reserved =
            |node: &String| history.tainted_nodes.contains(node) && clique_id(rack_of(node)) == spec.to;
        assert!(
            !spec.nodes.is_empty() && spec.nodes.iter().all(is_reserved) && spec.to != spec.from,
            "invariant 12: {spec:?} has no place"
        );
        history.moved.insert((domain_in(&spec.domain).to_owned(), spec.from));
    }

    /// For a write by which a group ends a running Pod of its own, just before it is made.
    pub(super) fn check_own_eviction(&self, write: &Write) {
        let (Action::EvictUnchanged(version) | Action::Delete(version)) = write.action else { return };
        let pod = self.world.get(write.kind, &write.key.name).filter(|pod| {
            write.kind == Kind::Pod && pod.name().starts_with('g') && pod["status"]["phase"] == "Running"
        });
        let Some(pod) = pod.filter(|it| it["metadata"]["resourceVersion"] == version.to_string().as_str())
        else {
            return;
        };
        let (history, node) = (&self.history, pod["spec"]["nodeName"].text());
        let clique = clique_id(rack_of(node));
        let is_moved = history.moved.iter().any(|(domain, _)| domain == domain_of(pod));
        let is_replaced = policy(pod) != "wait" && history.failed_nodes.contains(node);
        assert!(
            is_moved || is_replaced,
            "invariant 12: {} is evicted with no move and no fault that allows it",
            pod.name()
        );
        let may_delete = history.drained_cliques.contains(&(clique, true));
        assert!(
            may_delete || !matches!(write.action, Action::Delete(_)),
            "invariant 12: {} is deleted",
            pod.name()
        );
    }

    /// Terminating Pods count too, unless a leader can have seen their node as down.
    pub(super) fn check_movers_are_in_one_clique(&self) {
        let mut racks = BTreeMap::new();
        let reachable = self.nodes.iter().filter(|it| {
            !self.history.moved.is_empty() && !self.history.unreachable_nodes.contains(&it.name)
        });
        for (node, (uid, sandbox)) in
            reachable.flat_map(|node| node.sandboxes.iter().map(move |it| (node, it)))
        {
            let pod = self.world.get(Kind::Pod, &sandbox.pod).filter(|pod| pod["metadata"]["uid"] == *uid);
            let has_moved = |pod| self.history.moved.iter().any(|(domain, _)| domain == domain_of(pod));
            if let Some(pod) = pod.filter(|pod| sandbox.stage == Stage::Running && has_moved(pod)) {
                let rack =
                    *racks.entry((&sandbox.claim.domain, segment_of(pod))).or_insert(rack_of(&node.name));
                assert_eq!(
                    rack,
                    rack_of(&node.name),
                    "invariant 3: the move of {} has it in two racks",
                    sandbox.pod
                );
            }
        }
    }

    pub(super) fn check_moves_have_ended(&self) {
        assert_eq!(self.world.all(Kind::Move).next(), None, "invariant 11: a move has not ended");
    }

    /// How many segments have begun to evict for a move, and how many of them for a repacking.
    pub fn move_counts(&self) -> [usize; 2] {
        [self.history.moved.len(), self.history.repacked.len()]
    }
}
