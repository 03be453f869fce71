//! Queues of the real Kueue.

use cliquet_api::names::{GPU, label};
use cliquet_simulation::build::{Json, object};
use serde_json::{Value, json};

use crate::Lab;

/// Makes the LocalQueue `topology`, where Kueue chooses nodes, or `quota`, where it does not. Either has all GPUs.
pub fn make_queue(lab: &Lab, queue: &str) {
    let (name, nodes, pool) =
        (format!("{}-{queue}", lab.namespace), lab.list("Node"), json!({"example.com/pool": "gpu"}));
    nodes.iter().for_each(|node| lab.patch("Node", node.name(), json!({"metadata": {"labels": pool}})));
    let of_kueue =
        |kind, name: &str, spec| object("kueue.x-k8s.io/v1beta2", kind, name).with(json!({"spec": spec}));
    let mut flavor = json!({"nodeLabels": pool});
    if queue == "topology" {
        let levels = json!([{"nodeLabel": label::CLIQUE}, {"nodeLabel": label::HOSTNAME}]);
        lab.create(&of_kueue("Topology", &name, json!({"levels": levels})));
        flavor["topologyName"] = json!(name);
    }
    lab.create(&of_kueue("ResourceFlavor", &name, flavor));
    let gpus = json!({"name": GPU, "nominalQuota": 4 * nodes.len()});
    let quota = json!({"coveredResources": [GPU], "flavors": [{"name": name, "resources": [gpus]}]});
    lab.create(&of_kueue("ClusterQueue", &name, json!({"namespaceSelector": {}, "resourceGroups": [quota]})));
    lab.create(&of_kueue("LocalQueue", queue, json!({"clusterQueue": name})));
}

/// A workload for that queue.
pub fn queued(workload: Value, queue: &str) -> Value {
    workload.with(json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": queue}}}))
}
