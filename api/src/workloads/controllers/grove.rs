use serde_json::{Value, json};

use crate::intent::GangScope;
use crate::workloads::controller::Controller;
use crate::workloads::facts::{PodFacts, count, items, role, text, within};
use crate::workloads::{Position, Role};

pub struct PodCliqueSet;

impl Controller for PodCliqueSet {
    /// Grove names its objects `<set>-<replica>[-<scaling group>-<replica>]-<clique>`.
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let (set, replica) =
            (pod.tag("app.kubernetes.io/part-of")?, pod.tag("grove.io/podcliqueset-replica-index")?);
        let after = |key: &str, prefix: &str| Some(pod.tag(key)?.strip_prefix(prefix)?.to_owned());
        let in_set = format!("{set}-{replica}-");
        let numbered = Position { ordinal: pod.number("grove.io/podclique-pod-index"), ..within(set) };
        let Some(unit) = after("grove.io/podcliquescalinggroup", &in_set) else {
            let role = after("grove.io/podclique", &in_set).unwrap_or_default();
            return Some(Position { replica: replica.to_owned(), role, ..numbered });
        };
        let copy = pod.text("grove.io/podcliquescalinggroup-replica-index");
        Some(Position {
            replica: format!("{replica}-{copy}"),
            role: after("grove.io/podclique", &format!("{in_set}{unit}-{copy}-")).unwrap_or_default(),
            unit,
            stated_size: pod.env_number("GROVE_PCSG_TEMPLATE_NUM_PODS"),
            ..numbered
        })
    }

    fn gang(&self) -> GangScope {
        GangScope::Replica
    }

    fn roles(&self, set: &Value) -> Vec<Role> {
        let template = &set["spec"]["template"];
        let cliques = items(&template["cliques"]).map(|clique| {
            let group = items(&template["podCliqueScalingGroups"])
                .find(|group| items(&group["cliqueNames"]).any(|name| *name == clique["name"]))
                .unwrap_or(&Value::Null);
            let metadata = json!({"labels": clique["labels"], "annotations": clique["annotations"]});
            let pod = json!({"metadata": metadata, "spec": clique["spec"]["podSpec"]});
            Role {
                unit: text(&group["name"]).to_owned(),
                replicas: count(&set["spec"]["replicas"], 1).saturating_mul(count(&group["replicas"], 1)),
                ..role(text(&clique["name"]), &pod, count(&clique["spec"]["replicas"], 1))
            }
        });
        cliques.collect()
    }

    fn replica_name(&self, set: &Value, role: &Role, number: u32) -> String {
        let copies = (role.replicas / count(&set["spec"]["replicas"], 1).max(1)).max(1);
        match role.unit.is_empty() {
            true => number.to_string(),
            false => format!("{}-{}", number / copies, number % copies),
        }
    }

    fn cure_for_no_numbers(&self) -> Option<&str> {
        Some("it takes a Grove that gives Pods the label grove.io/podclique-pod-index")
    }

    fn is_staged(&self, set: &Value) -> bool {
        items(&set["spec"]["template"]["podCliqueScalingGroups"])
            .any(|group| count(&group["replicas"], 1) > count(&group["minAvailable"], 1))
    }
}
