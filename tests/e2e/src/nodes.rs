//! Aiming at nodes, and looking inside them.

use cliquet_api::names::{annotation, label};
use cliquet_simulation::build::{Json, clique_id};
use serde_json::{Value, json};

use crate::Lab;

/// A template for a group of one, on this node.
pub fn on(node: &str, template: Value) -> Value {
    template.annotated(annotation::SIZE, 1).with(json!({"spec": {"nodeSelector": {label::HOSTNAME: node}}}))
}

/// A template for this rack.
pub fn in_rack(rack: usize, template: Value) -> Value {
    template.with(json!({"spec": {"nodeSelector": {label::CLIQUE: clique_id(rack)}}}))
}

impl Lab {
    /// The status of a node's FabricNode, or null.
    pub fn fabric(&self, node: &str) -> Value {
        self.get("FabricNode", node).map(|mut it| it["status"].take()).unwrap_or_default()
    }

    /// The process id of a real node's IMEX, or nothing.
    pub fn imex_pid(&self, node: &str) -> String {
        self.in_node(node, "pgrep -x nvidia-imex; true")
    }

    /// A file of a real node's daemon.
    pub fn daemon_file(&self, node: &str, path: &str) -> String {
        self.in_node(node, &format!("cat /proc/$(pgrep -of '^/usr/local/bin/cliquet-daemon run')/root{path}"))
    }

    /// The records and CDI files on a real node.
    pub fn claim_files(&self, node: &str) -> Vec<String> {
        let found = self.in_node(node, "find /run/cdi /var/lib/kubelet/plugins/*/cliquet-claims -type f");
        found.lines().map(str::to_owned).collect()
    }

    /// What a real node has of any domain: IMEX, claims' files, peers' names and IMEX's files.
    pub fn leftovers(&self, node: &str) -> String {
        let daemons = "cd /proc/$(pgrep -of '^/usr/local/bin/cliquet-daemon run')/root && grep nvl- etc/hosts; ls run/imex 2>/dev/null; true";
        self.imex_pid(node) + &self.claim_files(node).concat() + &self.in_node(node, daemons)
    }

    /// Replaces a real node's plugin, and waits until the new one has registered.
    pub fn restart_plugin(&self, node: &str) {
        let before = self.fabric(node)["unblockedAt"].clone();
        self.in_system(&format!("delete pod {}", self.component_on("plugin", node)));
        self.wait("the plugin has registered", || self.fabric(node)["unblockedAt"] != before);
    }

    /// Whether all of Cliquet's Pods are current and ready, and all nodes healthy and idle.
    pub fn is_at_rest(&self) -> bool {
        let is_whole = |set: &Value| {
            let status = &set["status"];
            let counts = ["desiredNumberScheduled", "updatedNumberScheduled", "numberReady"]
                .map(|it| status[it].count());
            counts == [self.list("Node").len(); 3]
                && status["observedGeneration"] == set["metadata"]["generation"]
        };
        let is_shared = self
            .list("Clique")
            .iter()
            .all(|it| it["status"]["isolation"] == "channel" && it["status"]["pendingIsolation"].is_null());
        let is_idle = |it: &Value| {
            it["status"]["fabric"]["state"] == "Healthy"
                && it["status"]["imex"]["state"] == if is_shared { "Ready" } else { "Idle" }
        };
        let is_ready = |pod: &Value| {
            let is_it = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
            pod["status"]["conditions"].items().iter().any(is_it)
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let pods = self.list_in("cliquet-system", "Pod");
        let is_current = |pod: &Value| pod["metadata"]["labels"][label::OUTDATED].is_null();
        pods.iter().all(is_current)
            && self.list_in("cliquet-system", "DaemonSet").iter().all(is_whole)
            && pods.iter().filter(|pod| pod["spec"]["restartPolicy"] != "Never").all(is_ready)
            && self.list("FabricNode").iter().all(is_idle)
            && self.list("Clique").iter().all(|it| it["spec"]["upgrading"].items().is_empty())
    }

    /// Has the test end only once the next can count on every real node.
    pub fn rest_afterwards(&self) {
        self.defer(|lab| {
            lab.clear();
            lab.wait("the lab is at rest", || lab.is_at_rest());
        });
    }
}
