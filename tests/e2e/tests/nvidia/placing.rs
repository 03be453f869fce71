//! What Cliquet does while NVIDIA's driver serves the nodes.

use crate::record::record;
use crate::*;

fn end(lab: &Lab, name: &str) {
    lab.delete("StatefulSet", name);
    lab.wait("its Pods are gone", || lab.list("Pod").iter().all(|pod| !pod.name().starts_with(name)));
    lab.delete("ComputeDomain", name);
}

#[test]
fn twenty_hand_written_groups_start_whole_where_a_rack_with_too_few_free_nodes_could_strand_them() {
    let lab = enter();
    install(&lab);
    lab.place_claims();
    occupy(&lab, &["rack1-node1", "rack1-node2"]);
    for name in (0..20).map(|round| format!("train{round:02}")) {
        submit_by_hand(&lab, &name, 4);
        let pods = lab.running(&name, 4);
        assert_eq!(racks_of(&pods), [2]);
        assert_have_channels(&lab, &pods);
        end(&lab, &name);
    }
}

#[test]
fn annotated_pods_get_domains_a_queue_and_preemption_and_each_field_has_one_writer() {
    let lab = enter();
    install(&lab);
    let ours = lab.list_in("cliquet-system", "Pod");
    let is_plain = |pod: &Value| {
        !pod.to_string().contains("hostPath") && !pod.to_string().contains(r#""privileged":true"#)
    };
    assert!(ours.iter().all(is_plain) && lab.list_in("cliquet-system", "DaemonSet").is_empty());

    let in_segments =
        indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 3).annotated(annotation::GANG, "workload");
    lab.create(&stateful_set("low", 6, &in_segments));
    let groups = lab.groups(6);
    assert!(groups.len() == 2 && groups.values().all(|pods| racks_of(pods).len() == 1));
    assert_have_channels(&lab, &lab.pods("low"));
    let domain = lab.ready_domain(groups.keys().next().unwrap(), 3);
    record(&lab, &domain);
    for owned in domain["metadata"]["managedFields"].items() {
        let is_nvidias = ["f:status", "f:finalizers"].iter().any(|it| owned.to_string().contains(it));
        assert_ne!(is_nvidias, owned["manager"].text().starts_with("cliquet"), "{owned}");
    }
    let old = lab.get("Pod", "low-1").unwrap();
    assert_eq!(rack_of(node_of(&lab.replace("low-1"))), rack_of(node_of(&old)));

    let alone = indexed(0, 4).annotated(annotation::SCOPE, "workload");
    lab.create(&stateful_set("next", 2, &alone));
    lab.told("Pod", "next-0", "needs 2 nodes");
    says(&lab, "explain pod/next-0", "NoRoom");
    says(&lab, "status", "NoRoom");
    lab.delete("StatefulSet", "next");
    lab.create(&object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 1000})));
    lab.create(&stateful_set("high", 4, &alone.with(json!({"spec": {"priorityClassName": "high"}}))));
    let high = lab.running("high", 4);
    assert_eq!(racks_of(&high).len(), 1);
    assert_have_channels(&lab, &high);
    lab.wait("the victim waits whole", || lab.pods("low").iter().filter(|pod| is_gated(pod)).count() == 6);
}

#[test]
fn a_drain_and_a_failed_node_each_move_a_group_whole() {
    let lab = enter();
    install(&lab);
    lab.set_patience("1s");
    lab.create(&stateful_set("train", 4, &indexed(0, 4).annotated(annotation::RECOVERY, "move")));
    let first = racks_of(&lab.running("train", 4))[0];
    let await_rack = |rack| {
        lab.wait("it has moved", || {
            lab.pods("train").iter().filter(|pod| rack_of(node_of(pod)) == rack).count() == 4
        });
        assert_have_channels(&lab, &lab.running("train", 4));
    };
    let drain =
        |flag| assert_eq!(lab.shell(&format!("kubectl cliquet drain {} {flag}", clique_id(first))).0, 0);
    drain("--deadline 0s");
    await_rack(3 - first);
    drain("--undo");
    let node = node_name(3 - first, 1);
    lab.report_fault(&node, true);
    lab.defer(move |lab| lab.report_fault(&node, false));
    await_rack(first);
}

#[test]
fn uninstalling_leaves_jobs_running_and_no_pod_gated_or_node_tainted() {
    let lab = enter();
    install(&lab);
    lab.place_claims();
    lab.create(&pod("first", &indexed(0, 4).annotated(annotation::SIZE, 4)));
    submit_by_hand(&lab, "train", 2);
    let running = lab.running("", 3);
    submit_by_hand(&lab, "waiting", 4);
    lab.told("Pod", "waiting-0", "needs 4 nodes");
    let tainted = || lab.list("Node").iter().filter(|it| !it["spec"]["taints"].items().is_empty()).count();
    lab.wait("nodes are reserved", || tainted() >= 3);

    uninstall(&lab);
    assert!(tainted() == 0 && !json!(lab.list("Pod")).to_string().contains(&format!(r#""name":"{GATE}""#)));
    assert_eq!(lab.list("Clique"), [] as [Value; 0]);
    lab.wait("the scheduler takes the waiting Pods", || {
        lab.pods("waiting").iter().any(|it| !node_of(it).is_empty())
    });
    assert_have_channels(&lab, &running);
    assert_eq!(lab.ready_domain("train", 2)["metadata"]["finalizers"].items().len(), 1);
}
