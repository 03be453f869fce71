//! What tests wait for and look at.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::names::{GATE, label};
use cliquet_simulation::build::{Json, claiming, pod, rack_of};
use serde_json::{Value, json};

use crate::Lab;

/// A Pod's node, or nothing.
pub fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].text()
}

/// A Pod's domain, or nothing.
pub fn domain_of(pod: &Value) -> &str {
    pod["metadata"]["labels"][label::DOMAIN].text()
}

/// Whether a Pod has our gate.
pub fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].items().iter().any(|gate| gate["name"] == GATE)
}

/// The racks that these Pods are in.
pub fn racks_of(pods: &[Value]) -> Vec<usize> {
    pods.iter().map(|pod| rack_of(node_of(pod))).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Lab {
    /// Opts the namespace in, so that its hand-written domains are placed.
    pub fn place_claims(&self) {
        self.patch(
            "Namespace",
            &self.namespace,
            json!({"metadata": {"labels": {label::PLACE_CLAIMS: "true"}}}),
        );
        let probe = pod("probe", &claiming("probe"));
        self.wait("the API server knows", || self.try_create(&probe, true).is_ok_and(|it| is_gated(&it)));
    }

    /// The Pods whose names start with a prefix, except terminating ones.
    pub fn pods(&self, prefix: &str) -> Vec<Value> {
        let is_wanted =
            |pod: &Value| pod.name().starts_with(prefix) && pod["metadata"]["deletionTimestamp"].is_null();
        self.list("Pod").into_iter().filter(is_wanted).collect()
    }

    /// Waits until exactly this many of them run, and returns those.
    #[track_caller]
    pub fn running(&self, prefix: &str, count: usize) -> Vec<Value> {
        self.until(&format!("{count} Pods named {prefix}* run"), || {
            let running: Vec<_> =
                self.pods(prefix).into_iter().filter(|pod| pod["status"]["phase"] == "Running").collect();
            (running.len() == count).then_some(running)
        })
    }

    /// The running Pods of each domain, once that many run.
    #[track_caller]
    pub fn groups(&self, count: usize) -> BTreeMap<String, Vec<Value>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for pod in self.running("", count).into_iter().filter(|pod| !domain_of(pod).is_empty()) {
            groups.entry(domain_of(&pod).to_owned()).or_default().push(pod);
        }
        groups
    }

    /// Deletes a Pod, and waits until another of its name runs.
    #[track_caller]
    pub fn replace(&self, name: &str) -> Value {
        let old = self.get("Pod", name).unwrap()["metadata"]["uid"].clone();
        self.delete("Pod", name);
        self.until("the replacement runs", || {
            self.get("Pod", name)
                .filter(|it| it["metadata"]["uid"] != old && it["status"]["phase"] == "Running")
        })
    }

    /// Waits until a ComputeDomain is Ready on this many nodes, all of which reach each other.
    #[track_caller]
    pub fn ready_domain(&self, name: &str, nodes: usize) -> Value {
        let is_ready = |domain: &Value| {
            let status = &domain["status"];
            status["status"] == "Ready"
                && status["nodes"].items().len() == nodes
                && status["conditions"]
                    .items()
                    .iter()
                    .all(|it| it["status"] == "True" || it["type"] == "Placed")
        };
        self.until(&format!("{name} is Ready on {nodes} nodes"), || {
            self.get("ComputeDomain", name).filter(is_ready)
        })
    }

    /// Waits until a condition of a ComputeDomain is false, with a message that holds this text.
    #[track_caller]
    pub fn unmet(&self, domain: &str, kind: &str, text: &str) {
        self.await_condition(domain, kind, "False", text);
    }

    /// The same for one that is unknown.
    #[track_caller]
    pub fn in_doubt(&self, domain: &str, kind: &str, text: &str) {
        self.await_condition(domain, kind, "Unknown", text);
    }

    #[track_caller]
    fn await_condition(&self, domain: &str, kind: &str, status: &str, text: &str) {
        let is_it =
            |it: &Value| it["type"] == kind && it["status"] == status && it["message"].text().contains(text);
        self.wait(&format!("{kind} of {domain} is {status} and says {text:?}"), || {
            self.get("ComputeDomain", domain)
                .is_some_and(|it| it["status"]["conditions"].items().iter().any(is_it))
        });
    }

    /// Waits until an object has an Event that holds this text, and returns its message.
    #[track_caller]
    pub fn told(&self, kind: &str, name: &str, text: &str) -> String {
        let uid = self.until("the object exists", || self.get(kind, name))["metadata"]["uid"].clone();
        let is_it =
            |event: &Value| event["involvedObject"]["uid"] == uid && event["message"].text().contains(text);
        self.until(&format!("{name} is told {text:?}"), || {
            self.list_in(if kind == "Node" { "default" } else { &self.namespace }, "Event")
                .into_iter()
                .find(is_it)
        })["message"]
            .text()
            .to_owned()
    }

    /// The nodes that the ledgers list for this namespace.
    pub fn held(&self) -> BTreeSet<String> {
        let ledgers = self.list("Clique");
        let domains = ledgers
            .iter()
            .flat_map(|ledger| ledger["spec"]["domains"].items())
            .filter(|it| it["namespace"] == self.namespace);
        domains
            .flat_map(|domain| domain["members"].items())
            .map(|member| member["node"].text().to_owned())
            .collect()
    }
}
