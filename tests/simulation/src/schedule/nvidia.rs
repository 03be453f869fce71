//! Nodes that run NVIDIA's driver, and what must hold beside it.

use cliquet_api::resources::FabricState;
use cliquet_planner::model::Kind;
use cliquet_planner::writes::{Action, Write};
use serde_json::json;

use super::sandbox::Stage;
use super::{Part, Schedule};
use crate::build::{Json, running_since};

impl Schedule {
    /// Its plugin stops on a fabric that is unwell. Kubelet tries a Prepare again until it works.
    pub(super) fn run_nvidia_node(&mut self, index: usize, pace: u8) {
        let name = self.nodes[index].name.clone();
        if self.nodes[index].fabric != FabricState::Healthy {
            self.stop_nvidia_plugin(index);
        } else if !self.hung.contains_key(&Part::Daemon(index)) && self.happens(pace) {
            self.world.start_nvidia_plugin(&name);
        }
        if self.hung.contains_key(&Part::Kubelet(index)) {
            return;
        }
        self.nodes[index].admit_pods(&mut self.world);
        let has_plugin = self.world.get(Kind::ChannelSlice, &name).is_some();
        for uid in Vec::from_iter(self.nodes[index].sandboxes.keys().cloned()) {
            (has_plugin && self.happens(pace)).then(|| self.sync_nvidia_pod(index, &uid));
        }
    }

    pub(super) fn stop_nvidia_plugin(&mut self, index: usize) {
        self.history.failed_nodes.insert(self.nodes[index].name.clone());
        self.world.stop_nvidia_plugin(&self.nodes[index].name);
    }

    fn sync_nvidia_pod(&mut self, index: usize, uid: &str) {
        let (node, world) = (&mut self.nodes[index], &mut self.world);
        let sandbox = node.sandboxes.get_mut(uid).expect("it was just listed");
        let pod = world.get(Kind::Pod, &sandbox.pod).filter(|pod| pod["metadata"]["uid"] == uid);
        let (exists, is_live) =
            (pod.is_some(), pod.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null()));
        match sandbox.stage {
            Stage::Stopped => {
                world.unprepare_under_nvidia(&node.name, uid);
                exists.then(|| world.remove(Kind::Pod, &sandbox.pod));
                node.sandboxes.remove(uid);
            }
            _ if !is_live => sandbox.stage = Stage::Stopped,
            Stage::Wanted if world.prepare_under_nvidia(&node.name, uid, &sandbox.claim.domain) => {
                sandbox.stage = Stage::Running;
                world.patch(Kind::Pod, &sandbox.pod, json!({"status": running_since(world.now)}));
            }
            _ => return,
        }
        node.activity += 1;
    }

    /// For a write that a leader has just planned.
    pub(super) fn check_nothing_of_nvidias_is_written(&self, write: &Write) {
        let is_nvidias = match (write.kind, &write.action) {
            (Kind::ResourceClaimTemplate | Kind::DaemonSet | Kind::ComputeDomainClique, _) => true,
            (Kind::ComputeDomain | Kind::ResourceClaim, Action::MergeStatus(_)) => true,
            (Kind::ResourceClaim, Action::Create(_)) => true,
            (Kind::ComputeDomain, action) => format!("{action:?}").contains("finalizers"),
            (Kind::Node, action) => format!("{action:?}").contains("nvidia.com"),
            (Kind::Clique, Action::Create(it) | Action::Merge(it)) => {
                !it["spec"]["domains"].items().is_empty()
            }
            _ => false,
        };
        assert!(!is_nvidias, "beside NVIDIA's driver, the allocator writes {:?}", write.action);
    }

    /// Its controller stops IMEX under the Pods of a domain that is deleted.
    pub(super) fn check_running_pods_have_their_domains(&self) {
        for (uid, sandbox) in
            self.nodes.iter().flat_map(|it| &it.sandboxes).filter(|(_, it)| it.stage == Stage::Running)
        {
            let pod = self.world.get(Kind::Pod, &sandbox.pod).filter(|pod| pod["metadata"]["uid"] == *uid);
            let exists =
                self.world.all(Kind::ComputeDomain).any(|it| it["metadata"]["uid"] == sandbox.claim.domain);
            let is_live = pod.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null());
            assert!(exists || !is_live, "invariant 6: {} lost its domain", sandbox.pod);
        }
    }
}
