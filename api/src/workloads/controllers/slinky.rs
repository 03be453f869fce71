use serde_json::{Value, json};

use crate::workloads::controller::Controller;
use crate::workloads::facts::{PodFacts, count, overlaid, role, within};
use crate::workloads::{Position, Role};

pub struct NodeSet;

impl Controller for NodeSet {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let set = pod.owner("slinky.slurm.net", "NodeSet")?;
        Some(Position { ordinal: pod.number("nodeset.slinky.slurm.net/pod-index"), ..within(set) })
    }

    fn roles(&self, set: &Value) -> Vec<Role> {
        let spec = &set["spec"];
        if spec["scalingMode"] == "DaemonSet" {
            return Vec::new();
        }
        let slurmd = overlaid(spec["slurmd"].clone(), &json!({"name": "slurmd"}));
        // Its Pods also get the set's own annotations.
        let base = json!({"metadata": {"annotations": set["metadata"]["annotations"]}, "spec": {"containers": [slurmd]}});
        vec![role("", &overlaid(base, &spec["template"]), count(&spec["replicas"], 1))]
    }

    fn is_told_by_pod(&self, _: &PodFacts) -> bool {
        true
    }
}
