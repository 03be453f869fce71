use std::process::{Child, Command};

use crate::*;

/// Its provider for tests deletes all its nodes on any gentler signal.
struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// All nodes are one group of its provider for tests.
fn start_autoscaler(lab: &Lab) -> Killed {
    for node in lab.list("Node") {
        let metadata = json!({"annotations": {"cluster-autoscaler.kwok.nodegroup/name": "gpu"}});
        let spec = json!({"providerID": format!("kwok:{}", node.name())});
        lab.patch_node(
            node.name(),
            json!({"metadata": metadata, "spec": spec}),
            json!({"spec": {"taints": null}}),
        );
    }
    let groups = json!({"fromNodeAnnotationKey": "cluster-autoscaler.kwok.nodegroup/name"});
    let config = json!({"apiVersion": "v1alpha1", "readNodesFrom": "cluster", "nodegroups": groups, "nodes": {"skipTaint": true}});
    lab.create(
        &object("v1", "ConfigMap", "kwok-provider-config")
            .with(json!({"data": {"config": config.to_string()}})),
    );
    let address = std::fs::read_to_string(lab.state.join("api-address")).unwrap();
    let autoscaler = Command::new(program("cluster-autoscaler"))
        .args([
            "--cloud-provider=kwok",
            "--leader-elect=false",
            "--scan-interval=1s",
            "--v=2",
            "--enable-provisioning-requests",
        ])
        .arg(format!("--address={}:8085", address.trim()))
        .arg(format!("--namespace={}", lab.namespace))
        .arg(format!("--kubeconfig={}", std::env::var("KUBECONFIG").unwrap()))
        .envs([("KWOK_PROVIDER_MODE", "local"), ("POD_NAMESPACE", &lab.namespace)])
        .stderr(std::fs::File::create(lab.state.join("logs/cluster-autoscaler.log")).unwrap())
        .spawn();
    Killed(autoscaler.unwrap())
}

#[test]
fn the_autoscaler_would_remove_empty_nodes_but_none_that_is_reserved() {
    const UNNEEDED: &str = "DeletionCandidateOfClusterAutoscaler";
    let lab = enter();
    let reserved = reserve_a_rack(&lab);
    let _autoscaler = start_autoscaler(&lab);
    lab.wait("it has marked the empty rack", || {
        tainted_with(&lab, UNNEEDED).iter().filter(|node| rack_of(node) == 2).count() == 18
    });
    assert!(tainted_with(&lab, UNNEEDED).is_disjoint(&reserved));

    lab.delete("Pod", "first");
    lab.wait("it has marked the others too", || tainted_with(&lab, UNNEEDED).is_superset(&reserved));
}

#[test]
fn the_autoscaler_adds_a_rack_for_a_gang_that_lacks_one_although_other_nodes_are_free() {
    let lab = enter();
    let added =
        |lab: &Lab| Vec::from_iter(lab.list("Node").into_iter().filter(|node| rack_of(node.name()) == 0));
    lab.defer(move |lab| added(lab).iter().for_each(|node| lab.delete("Node", node.name())));
    let _autoscaler = start_autoscaler(&lab);
    lab.create(&job_set("wide", 3, 18, template(4, "")));
    let pod = lab.until("a Pod exists", || lab.pods("wide").pop());
    lab.told("Pod", pod.name(), "has been met");
    assert_eq!(added(&lab).len(), 18);

    lab.delete("JobSet", "wide");
    lab.wait("the request is withdrawn", || {
        ["ProvisioningRequest", "PodTemplate"].iter().all(|kind| lab.list(kind).is_empty())
    });
}
