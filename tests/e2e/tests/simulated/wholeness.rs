//! All or nothing, against the real scheduler and controllers.

use crate::*;

/// Leaves two free nodes in each rack.
fn nearly_fill(lab: &Lab) {
    for (rack, number) in [1, 2].into_iter().flat_map(|rack| (3..=18).map(move |number| (rack, number))) {
        let node = node_name(rack, number);
        lab.create(&pod(&format!("plain-{node}"), &on(&node, plain(4))));
    }
    lab.running("plain", 32);
}

/// A condition that is only seconds old has no reason yet, as it mostly passes.
fn assert_waits_for(lab: &Lab, subject: &str, reason: &str) {
    lab.wait(&format!("{subject} waits for {reason}"), || {
        let (code, explanation) = lab.cliquet(&format!("wait --timeout 0s {subject}"));
        assert_eq!(code, 1, "{explanation}");
        explanation["groups"][0]["steps"].items().last().unwrap()["reason"] == reason
    });
}

#[test]
fn pods_whose_gate_is_taken_off_wait_all_the_same_and_start_in_one_rack() {
    let lab = Lab::enter();
    nearly_fill(&lab);
    lab.create(&stateful_set("g", 3, &indexed(0, 4)));
    for name in ["g-0", "g-1", "g-2"] {
        lab.told("Pod", name, "needs 3 nodes");
        lab.patch("Pod", name, json!({"spec": {"schedulingGates": null}}));
        lab.told("Pod", name, "cannot allocate all claims");
    }
    assert_waits_for(&lab, "sts/g", "NoRoom");
    lab.delete("Pod", "plain-rack2-node3");
    assert_eq!(racks_of(&lab.running("g", 3)), [2]);
    lab.ready_domain("nvlink-0", 3);
}

#[test]
fn a_roll_in_a_full_rack_is_told_a_setting_that_lets_it_complete() {
    let lab = Lab::enter();
    nearly_fill(&lab);
    lab.create(&deployment("g", 2, &indexed(0, 4)));
    let before = lab.running("g", 2);
    let (_, said) = lab.shell("kubectl -n $NS rollout restart deployment g");
    assert!(said.contains("Warning") && said.contains("maxUnavailable to 1"), "{said}");
    let surge = lab.until("a Pod waits", || lab.pods("g").into_iter().find(is_gated));
    lab.told("Pod", surge.name(), "maxUnavailable to 1");
    assert_waits_for(&lab, "deploy/g", "RolloutBlocked");
    lab.patch("Deployment", "g", json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}}));
    lab.wait("the old Pods have gone", || before.iter().all(|pod| lab.get("Pod", pod.name()).is_none()));
    assert_eq!(racks_of(&lab.running("g", 2)), racks_of(&before));
}

#[test]
fn a_wait_for_one_domain_is_a_wait_for_its_gang() {
    let lab = Lab::enter();
    let template =
        indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 18).annotated(annotation::GANG, "workload");
    lab.create(&stateful_set("g", 36, &template));
    let pods = lab.running("g", 36);
    let (first, last) = (format!("cd/{}", domain_of(&pods[0])), lab.get("Pod", "g-35").unwrap());
    assert_eq!(lab.shell(&format!("kubectl cliquet wait -n $NS {first}")).0, 0);
    lab.patch_node(
        node_of(&last),
        json!({"spec": {"unschedulable": true}}),
        json!({"spec": {"unschedulable": null}}),
    );
    lab.delete("Pod", "g-35");
    lab.unmet(
        domain_of(&pods[0]),
        "Ready",
        &format!("lacks Pods in 1 of its 2 segments, first in {}", domain_of(&last)),
    );
    assert_waits_for(&lab, &first, "PartialGang");
}

#[test]
fn the_scheduler_finds_the_nics_that_the_planner_has_counted_on() {
    let lab = Lab::enter();
    for node in ["rack1-node1", "rack1-node2", "rack2-node7", "rack2-node9"] {
        let device = json!({"name": "nic", "attributes": {"rdma": {"bool": node != "rack1-node2"}}});
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "dra.net", "nodeName": node, "pool": pool, "devices": [device]});
        lab.create(
            &object("resource.k8s.io/v1", "ResourceSlice", &format!("{node}-nics"))
                .with(json!({"spec": spec})),
        );
    }
    let selector = json!({"cel": {"expression": "device.attributes['dra.net'].rdma == true"}});
    let request = json!({"name": "nic", "exactly": {"deviceClassName": "dra.net", "selectors": [selector]}});
    let template = object("resource.k8s.io/v1", "ResourceClaimTemplate", "nic");
    lab.create(&template.with(json!({"spec": {"spec": {"devices": {"requests": [request]}}}})));
    lab.create(&stateful_set("g", 2, &claiming(indexed(0, 1), "nic", "nic")));
    lab.told("Pod", "g-0", "needs the DeviceClass dra.net");
    lab.create(&device_class("dra.net"));
    let pods = lab.running("g", 2);
    assert_eq!(Vec::from_iter(pods.iter().map(node_of)), ["rack2-node7", "rack2-node9"]);
}

#[test]
fn plan_counts_the_volumes_that_a_stateful_set_would_claim() {
    let lab = Lab::enter();
    let class =
        json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    lab.create(&object("storage.k8s.io/v1", "StorageClass", "by-hand").with(class));
    let size = json!({"storage": "1Gi"});
    let common = json!({"storageClassName": "by-hand", "accessModes": ["ReadWriteOnce"]});
    let claim = json!({"metadata": {"name": "data"}, "spec": common.clone().with(json!({"resources": {"requests": size}}))});
    let set = stateful_set("g", 2, &indexed(0, 4))
        .with(json!({"spec": {"podManagementPolicy": "OrderedReady", "volumeClaimTemplates": [claim]}}));
    for (node, code) in [("rack1-node1", 1), ("rack2-node4", 1), ("rack2-node8", 0)] {
        let term =
            json!({"matchExpressions": [{"key": label::HOSTNAME, "operator": "In", "values": [node]}]});
        let spec = json!({"capacity": size, "local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
        lab.create(
            &object("v1", "PersistentVolume", &format!("by-hand-{node}"))
                .with(json!({"spec": spec.with(common.clone())})),
        );
        assert_eq!(
            lab.cliquet(&format!("plan -f {}", lab.file_of(std::slice::from_ref(&set)))).0,
            code,
            "{node}"
        );
    }
    lab.create(&set);
    assert_eq!(Vec::from_iter(lab.running("g", 2).iter().map(node_of)), ["rack2-node4", "rack2-node8"]);
}
