use crate::*;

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
