//! The descheduler and the Cluster Autoscaler, which both act on nodes that Cliquet has reserved.

use std::process::{Child, Command};

use cliquet_api::names::RESERVED_TAINT;

use crate::*;

fn program(name: &str) -> String {
    format!("{}/{name}", std::env::var("CLIQUET_NEIGHBOURS").unwrap())
}

fn tainted_with(lab: &Lab, key: &str) -> BTreeSet<String> {
    let has_it = |node: &Value| node["spec"]["taints"].items().iter().any(|it| it["key"] == key);
    lab.list("Node").into_iter().filter(has_it).map(|node| node.name().to_owned()).collect()
}

/// The first Pod of a group that fills rack 1, for whose others 17 nodes are then reserved.
fn reserve_a_rack(lab: &Lab) -> BTreeSet<String> {
    lab.create(&pod("first", &in_rack(1, indexed(0, 4).annotated(annotation::SIZE, 18))));
    lab.until("the nodes are reserved", || {
        Some(tainted_with(lab, RESERVED_TAINT)).filter(|it| it.len() == 17)
    })
}

#[test]
fn the_descheduler_evicts_for_another_taint_and_not_for_a_reservation() {
    let lab = enter();
    for node in ["rack1-node2", "rack1-node3", "rack2-node1"] {
        let template = plain(0).with(json!({"spec": {"nodeSelector": {label::HOSTNAME: node}}}));
        lab.create(&deployment(node, 1, &template));
    }
    let before = lab.running("rack", 3);
    assert!(reserve_a_rack(&lab).iter().any(|node| before.iter().any(|pod| node_of(pod) == node)));
    let other = json!([{"key": "example.com/other", "effect": "NoSchedule"}]);
    lab.patch_node("rack2-node1", json!({"spec": {"taints": other}}), json!({"spec": {"taints": null}}));

    let plugins = json!({"deschedule": {"enabled": ["RemovePodsViolatingNodeTaints"]}});
    let profile = json!({"name": "taints", "pluginConfig": [{"name": "RemovePodsViolatingNodeTaints"}], "plugins": plugins});
    let policy =
        json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]});
    let (code, said) = lab.shell(&format!(
        "'{}' --kubeconfig \"$KUBECONFIG\" --policy-config-file {} --disable-metrics --secure-port 0",
        program("descheduler"),
        lab.file_of(&[policy])
    ));
    assert_eq!(code, 0, "{said}");
    let left = lab.pods("rack");
    let kept = before.iter().filter(|pod| left.iter().any(|it| it.name() == pod.name()));
    assert_eq!(Vec::from_iter(kept.map(node_of)), ["rack1-node2", "rack1-node3"], "{said}");
}

/// Its provider for tests deletes all its nodes on any gentler signal.
struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn the_autoscaler_would_remove_empty_nodes_but_none_that_is_reserved() {
    const UNNEEDED: &str = "DeletionCandidateOfClusterAutoscaler";
    let lab = enter();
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
    let reserved = reserve_a_rack(&lab);

    let address = std::fs::read_to_string(lab.state.join("api-address")).unwrap();
    let autoscaler = Command::new(program("cluster-autoscaler"))
        .args(["--cloud-provider=kwok", "--leader-elect=false", "--scan-interval=1s", "--v=2"])
        .arg(format!("--address={}:8085", address.trim()))
        .arg(format!("--namespace={}", lab.namespace))
        .arg(format!("--kubeconfig={}", std::env::var("KUBECONFIG").unwrap()))
        .envs([("KWOK_PROVIDER_MODE", "local"), ("POD_NAMESPACE", &lab.namespace)])
        .stderr(std::fs::File::create(lab.state.join("logs/cluster-autoscaler.log")).unwrap())
        .spawn();
    let _autoscaler = Killed(autoscaler.unwrap());
    lab.wait("it has marked the empty rack", || {
        tainted_with(&lab, UNNEEDED).iter().filter(|node| rack_of(node) == 2).count() == 18
    });
    assert!(tainted_with(&lab, UNNEEDED).is_disjoint(&reserved));

    lab.delete("Pod", "first");
    lab.wait("it has marked the others too", || tainted_with(&lab, UNNEEDED).is_superset(&reserved));
}
