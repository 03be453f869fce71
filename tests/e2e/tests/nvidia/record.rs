//! With `RECORD=1`, keeps what NVIDIA's driver made for a domain, to hold the planner tests' model of it to.

use crate::*;

pub fn record(lab: &Lab, domain: &Value) {
    if std::env::var_os("RECORD").is_none() {
        return;
    }
    let pod = lab.pods("").into_iter().find(|pod| domain_of(pod) == domain.name()).unwrap();
    let of_node = |slice: &Value| slice["spec"]["nodeName"] == node_of(&pod);
    let objects = [
        Some(domain.clone()),
        lab.get("ResourceClaimTemplate", domain["spec"]["channel"]["resourceClaimTemplate"]["name"].text()),
        lab.get("ResourceClaim", pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"].text()),
        lab.list("ResourceSlice").into_iter().find(of_node),
        lab.get("Node", node_of(&pod)).map(|node| node.with(json!({"spec": null, "status": null}))),
    ];
    let passing =
        json!({"metadata": {"managedFields": null, "resourceVersion": null, "creationTimestamp": null}});
    let objects = objects.map(|object| object.unwrap().with(passing.clone()));
    let text = format!("# Recorded by tests/e2e/tests/nvidia.\n{}", cliquet_inject::to_yaml(&objects));
    std::fs::write("../simulation/fixtures/nvidia.yaml", text).unwrap();
}
