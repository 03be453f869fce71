//! Nodes that fail.

use cliquet_simulation::build::{Json, node_conditions, rack_of};
use cliquet_simulation::world::LINGER;
use serde_json::json;

use crate::{Lab, domain_of, node_of, racks_of};

impl Lab {
    /// Sets or clears one of NVSentinel's conditions, and leaves kubelet's own as they are.
    pub fn report_fault(&self, node: &str, has_fault: bool) {
        let condition = json!({"type": "GpuNvlinkWatch", "status": if has_fault { "True" } else { "False" }});
        let patch = json!({"status": {"conditions": [condition]}}).to_string();
        self.try_run("kubectl", &["patch", "node", node, "--subresource=status", "--patch", &patch]).unwrap();
    }

    /// Has a real allocator act on a fault after this time, and not remember it.
    pub fn set_patience(&self, time: &str) {
        let values = format!(
            "recovery.nodePatience={time},recovery.movePatience={time},recovery.failureMemory=0s,recovery.movesPerHour=1000"
        );
        self.helm(&format!("upgrade cliquet charts/cliquet --reuse-values --wait=legacy --set {values}"))
            .unwrap();
    }

    /// Kills the simulated node of one of the 18 Pods that fill a rack, and waits until all run in another.
    ///
    /// Where the controller waits for the dead Pod, it does as the Pod is told.
    #[track_caller]
    pub fn lose_a_node_and_move(&self, prefix: &str, waits_for_dead_pod: bool) {
        let dead = self.running(prefix, 18).remove(3);
        let (node, name) = (node_of(&dead).to_owned(), dead.name());
        self.patch("Pod", name, json!({"metadata": {"annotations": {LINGER: ""}}}));
        self.patch("Node", &node, node_conditions(false, &[]));
        let (mended, pod) = (node.clone(), name.to_owned());
        self.defer(move |lab| {
            lab.patch("Node", &mended, node_conditions(true, &[]));
            lab.patch("Node", &mended, json!({"spec": {"taints": null}}));
            lab.shell(&format!("kubectl -n $NS annotate pod {pod} {LINGER}-"));
        });
        if waits_for_dead_pod {
            let told = self.told("Pod", name, "kubectl taint");
            assert_eq!(self.shell(&told[told.find("kubectl taint").unwrap()..]).0, 0);
        }
        self.wait("all its Pods run in the other rack", || {
            let running = Vec::from_iter(
                self.pods(prefix).into_iter().filter(|pod| pod["status"]["phase"] == "Running"),
            );
            running.len() == 18 && racks_of(&running) == [3 - rack_of(&node)]
        });
        self.ready_domain(domain_of(&dead), 18);
        self.wait("no move is left", || self.list("Move").is_empty());
    }
}
