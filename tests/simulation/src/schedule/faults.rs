//! What goes wrong.

use cliquet_api::resources::{FabricState, Isolation};
use cliquet_planner::model::Kind;
use cliquet_plugin::state::record::Record;
use serde_json::json;

use super::sandbox::Stage;
use super::{Part, Schedule};
use crate::build::{daemon_revision, node_conditions, rack_of};
use crate::world::Leader;

#[derive(Clone, Copy, Debug)]
enum Fault {
    DeletePod,
    ForceDeletePod,
    Cordon,
    /// Its writes that are on their way may still arrive.
    KillLeader,
    KillPlugin,
    /// Between two of its writes to the disk.
    KillPluginWhileWriting,
    KillDaemon,
    KillImex,
    Reboot,
    FillDisk,
    DamageRecord,
    SickenFabric,
    /// It repeats the Prepare of what runs.
    RestartKubelet,
    /// It never calls Unprepare for what has stopped.
    KubeletForgets,
    Intrude,
    FailNode,
    MendNode,
    /// Or its end.
    Drain,
    UpgradeDaemons,
    /// One leader is replaced, and the other goes on with the old setting.
    SwitchIsolation,
}

const FAULTS: [Fault; 23] = {
    use Fault::*;
    [
        DeletePod,
        DeletePod,
        ForceDeletePod,
        ForceDeletePod,
        Cordon,
        KillLeader,
        KillLeader,
        KillPlugin,
        KillPluginWhileWriting,
        KillDaemon,
        KillImex,
        Reboot,
        FillDisk,
        DamageRecord,
        SickenFabric,
        RestartKubelet,
        KubeletForgets,
        Intrude,
        FailNode,
        MendNode,
        Drain,
        UpgradeDaemons,
        SwitchIsolation,
    ]
};

impl Schedule {
    pub(super) fn fault(&mut self) {
        let (fault, index) = (FAULTS[self.rng.usize(..FAULTS.len())], self.rng.usize(..self.nodes.len()));
        let (pod, is_on) = (self.rng.choice(self.user_pods()).unwrap_or_default(), self.rng.bool());
        self.trace(|| format!("FAULT {fault:?} {is_on} on {} or {pod}", self.nodes[index].name));
        match fault {
            _ if !self.world.has_nvidias_driver() => {}
            Fault::KillPlugin | Fault::KillPluginWhileWriting => return self.stop_nvidia_plugin(index),
            // Its plugin would never give the channel up, and its chart has the isolation.
            Fault::KubeletForgets | Fault::SwitchIsolation => return,
            _ => {}
        }
        let (now, time) = (self.instant(), self.world.now);
        let (node, world) = (&mut self.nodes[index], &mut self.world);
        match fault {
            Fault::DeletePod => self.delete_pod(&pod),
            Fault::ForceDeletePod => world.remove(Kind::Pod, &pod),
            Fault::Cordon => {
                node.was_unwell |= is_on;
                world.patch(Kind::Node, &node.name, json!({"spec": {"unschedulable": is_on}}))
            }
            Fault::KillLeader => self.leaders[usize::from(is_on)].0 = Leader::elected(world),
            Fault::KillPlugin => node.kill_plugin(),
            Fault::KillPluginWhileWriting => {
                node.files.writes_left = Some(1);
                node.serve_call(world, 0, false, false);
                node.sync_pods(world, || true);
                node.kill_plugin();
                node.files.writes_left = None;
            }
            Fault::KillDaemon => node.kill_daemon(time),
            Fault::KillImex => {
                self.history.failed_nodes.insert(node.name.clone());
                self.history.lost_imex.insert(node.name.clone());
                node.kill_imex(now, time)
            }
            Fault::Reboot => node.reboot(world),
            Fault::FillDisk => node.files.writes_left = is_on.then_some(0),
            Fault::DamageRecord => {
                node.kill_plugin();
                node.files.records.values_mut().take(1).for_each(|record| *record = None);
            }
            Fault::SickenFabric => {
                node.was_unwell |= is_on;
                node.fabric = if is_on { FabricState::Unknown } else { FabricState::Healthy }
            }
            Fault::RestartKubelet => {
                let running = node.sandboxes.values().filter(|sandbox| sandbox.stage == Stage::Running);
                for (uid, claim) in
                    running.map(|it| (it.claim_uid.clone(), it.claim.clone())).collect::<Vec<_>>()
                {
                    node.call_prepare(uid, claim, time);
                }
            }
            Fault::KubeletForgets => {
                let is_called = node.plugin.as_ref().is_some_and(|plugin| !plugin.calls.is_empty());
                node.sandboxes.retain(|_, sandbox| sandbox.stage != Stage::Stopped || is_called);
            }
            Fault::Intrude => {
                if let Some(domain) =
                    world.ledger(&node.clique()).holder(&node.name).map(|(it, _)| it.uid.clone())
                {
                    let claim = Record { namespace: "stranger".to_owned(), domain, ..Record::default() };
                    node.call_prepare("intruder".to_owned(), claim, time);
                }
            }
            Fault::FailNode => self.fail_node(index, is_on),
            Fault::MendNode => world.patch(Kind::Node, &node.name, node_conditions(true, &[])),
            Fault::Drain if is_on => self.drain_rack(rack_of(&self.nodes[index].name)),
            Fault::Drain => world.remove(Kind::Drain, &node.clique()),
            Fault::SwitchIsolation => {
                world.settings.isolation = if is_on { Isolation::Channel } else { Isolation::Domain };
                self.leaders[0].0 = Leader::elected(world);
            }
            Fault::UpgradeDaemons => {
                self.revision += 1;
                world.create(daemon_revision(self.revision));
            }
        }
    }

    pub(super) fn hang(&mut self) {
        let (leader, node) = (self.rng.usize(..2), self.rng.usize(..self.nodes.len()));
        let kinds = [
            Kind::Pod,
            Kind::ResourceClaim,
            Kind::ComputeDomain,
            Kind::Clique,
            Kind::FabricNode,
            Kind::Gang,
            Kind::Move,
            Kind::Node,
        ];
        let parts = [
            Part::Writes(leader),
            Part::Watch(leader, kinds[self.rng.usize(..kinds.len())]),
            Part::Watch(1, kinds[self.rng.usize(..kinds.len())]),
            Part::LedgerWatch(node),
            Part::Daemon(node),
            Part::Kubelet(node),
            Part::Publishing(node),
        ];
        let (part, steps) = (parts[self.rng.usize(..parts.len())], 4 << self.rng.u8(..6));
        self.trace(|| format!("HANG {part:?} for {steps} steps"));
        self.hung.insert(part, steps);
    }

    /// The first leader stays, with whatever it remembers. The second is gone.
    pub(super) fn stop_faults(&mut self) {
        self.hung.clear();
        self.deliver_delayed();
        for write in self.leaders.each_mut().map(|(_, in_flight)| std::mem::take(in_flight)).concat() {
            self.send(&write, None);
        }
        for node in &mut self.nodes {
            (node.fabric, node.files.writes_left) = (FabricState::Healthy, None);
            self.world.patch(Kind::Node, &node.name, json!({"spec": {"unschedulable": null}}));
            self.world.patch(Kind::Node, &node.name, node_conditions(true, &[]));
            self.world.remove(Kind::Drain, &node.clique());
        }
        // The allocator's loop does this once a minute.
        self.leaders[0].0.touch_all();
        self.leaders[0].0.events.clear();
    }
}
