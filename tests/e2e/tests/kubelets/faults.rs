//! Restarts and slow parts.

use std::time::Duration;

use crate::*;

#[test]
fn invariant_6_a_pod_starts_only_once_imex_is_ready_and_in_the_same_call() {
    let lab = Lab::enter();
    let recover = lab.set_standin("rack1-node1", "imex", "state=WAITING_FOR_RECOVERY");
    lab.create(&pod("p", &on("rack1-node1", indexed(0, 4))));
    let says = |text| {
        lab.get("ComputeDomain", "nvlink-0")
            .is_some_and(|it| it["status"]["conditions"][0]["message"].text().contains(text))
    };
    lab.wait("the domain says why", || says("rack1-node1: IMEX says \"WAITING_FOR_RECOVERY\""));
    lab.told("Pod", "p", "IMEX is not ready on its node rack1-node1");
    // Another claim's call is answered meanwhile: it waits too, until its Pod is deleted.
    lab.create(&pod("other", &on("rack1-node1", indexed(0, 0).annotated(annotation::CONTAINERS, "main"))));
    lab.told("Pod", "other", "IMEX is not ready");
    lab.delete("Pod", "other");
    lab.wait("it is gone", || lab.get("Pod", "other").is_none());
    assert_eq!(lab.pods("p")[0]["status"]["phase"], "Pending");
    recover();
    lab.running("p", 1);
    let has_failed =
        |it: &Value| it["reason"] == "FailedPrepareDynamicResources" && it["involvedObject"]["name"] == "p";
    assert!(!lab.list("Event").iter().any(has_failed));
}

#[test]
fn invariant_6_imex_outlives_the_plugin_the_ledger_and_the_domain_while_a_claim_is_prepared() {
    let lab = Lab::enter();
    lab.create(&pod("p", &on("rack1-node1", indexed(0, 4))));
    lab.running("p", 1);
    let (pid, plugin) =
        (lab.in_node("rack1-node1", "pgrep -x nvidia-imex"), lab.component_on("plugin", "rack1-node1"));
    stop(&lab, "allocator");
    lab.delete("Clique", &clique_id(1));
    lab.delete("ComputeDomain", "nvlink-0");
    lab.in_system(&format!("delete pod {plugin}"));
    lab.delete("FabricNode", "rack1-node1");
    let is_back =
        |status: &Value| status["unlisted"].items().len() == 1 && status["imex"]["state"] == "Ready";
    lab.wait("the new plugin reports", || {
        lab.get("FabricNode", "rack1-node1").is_some_and(|it| is_back(&it["status"]))
    });
    start(&lab, "allocator");
    lab.wait("the ledger is rebuilt", || lab.held().contains("rack1-node1"));
    assert_eq!(lab.in_node("rack1-node1", "pgrep -x nvidia-imex"), pid);
}

#[test]
fn invariant_5_a_pod_deleted_during_prepare_goes_and_leaves_its_node_to_the_next() {
    let (lab, node) = (Lab::enter(), "rack1-node2");
    for (index, restarts_plugin) in [(0, false), (2, true)] {
        let recover = lab.set_standin(node, "imex", "state=INITIALIZING");
        lab.create(&pod("first", &on(node, indexed(index, 4))));
        lab.wait("IMEX is starting", || lab.fabric(node)["imex"]["state"] == "Starting");
        restarts_plugin.then(|| lab.restart_plugin(node));
        lab.delete("Pod", "first");
        lab.wait("it is gone", || lab.get("Pod", "first").is_none());
        let log = lab.in_system(&format!("logs {}", lab.component_on("plugin", node)));
        assert!(restarts_plugin || log.contains("its Pod is being deleted"), "{log}");
        recover();
        lab.create(&pod("second", &on(node, indexed(index + 1, 4))));
        lab.running("second", 1);
        assert_eq!(lab.claim_files(node).len(), 2);
        lab.clear();
    }
}

#[test]
fn registration_and_the_slice_come_back_after_kubelet_and_the_plugin_restart_in_either_order() {
    let (lab, node) = (Lab::enter(), "rack2-node1");
    let slice = || lab.list("ResourceSlice").into_iter().find(|slice| slice["spec"]["nodeName"] == node);
    for is_plugin_first in [true, false] {
        let old = slice().unwrap();
        is_plugin_first.then(|| lab.restart_plugin(node));
        lab.in_node(node, "pkill -x kubelet");
        (!is_plugin_first).then(|| lab.restart_plugin(node));
        lab.until("there is a new slice", || slice().filter(|new| uid(new) != uid(&old)));
        lab.create(&stateful_set(
            "p",
            1,
            &on(node, indexed(0, 4).annotated(annotation::PLACEMENT, "scheduler")),
        ));
        lab.running("p", 1);
        lab.clear();
    }
}

#[test]
fn a_crashed_imex_is_restarted_with_an_event_and_a_replaced_daemon_keeps_its_slot_and_its_peers() {
    let lab = Lab::enter();
    lab.create(&stateful_set("g", 2, &indexed(0, 4)));
    let pods = lab.running("g", 2);
    let (hurt, peer, before) = (node_of(&pods[0]), node_of(&pods[1]), lab.ready_domain("nvlink-0", 2));
    let (runs, peer_runs) = (lab.imex_runs(hurt), lab.imex_runs(peer));
    // A Pod's start is known only to the second.
    std::thread::sleep(Duration::from_secs(1));
    assert!(!lab.list("Event").iter().any(|event| event["reason"] == "ImexRestarted"));
    lab.in_node(hurt, "pkill -KILL -x nvidia-imex");
    pods.iter().for_each(|pod| drop(lab.told("Pod", pod.name(), &format!("IMEX on node {hurt} ended"))));
    lab.wait("IMEX is restarted", || lab.imex_runs(hurt).0 == runs.0 + 1);

    lab.in_system(&format!("delete pod {}", lab.component_on("daemon", hurt)));
    let entry = |domain: &Value| {
        domain["status"]["nodes"].items().iter().find(|it| it["name"] == hurt).cloned().unwrap()
    };
    let moved = lab.until("it has a new address", || {
        Some(entry(&lab.ready_domain("nvlink-0", 2)))
            .filter(|it| it["ipAddress"] != entry(&before)["ipAddress"])
    });
    let connected = format!("connected to node {} at {}", entry(&before)["index"], moved["ipAddress"].text());
    lab.wait("its peer connects", || lab.daemon_log(peer).contains(&connected));
    assert_eq!(lab.imex_runs(peer), peer_runs);
}

#[test]
fn pods_created_while_the_allocator_was_down_are_woken() {
    let lab = Lab::enter();
    stop(&lab, "allocator");
    lab.create(&stateful_set("direct", 1, &on("rack1-node1", indexed(0, 4))));
    lab.create(&stateful_set(
        "templated",
        1,
        &on("rack2-node1", indexed(1, 4)).annotated(annotation::PLACEMENT, "scheduler"),
    ));
    // The controller manager has then failed 13 times, and would next try after another 20 s.
    std::thread::sleep(Duration::from_secs(22));
    assert!(lab.list("ResourceClaim").is_empty());
    start(&lab, "allocator");
    let pods = lab.running("", 2);
    // From 1.36 the controller manager watches templates itself, and may be quicker.
    let is_needed = lab.runtime.block_on(lab.client.apiserver_version()).unwrap().minor.as_str() < "36";
    assert!(!is_needed || pods[1]["metadata"]["annotations"][annotation::WAKE_UP].is_string());
}

#[test]
fn a_peer_whose_imex_starts_late_is_connected() {
    let lab = Lab::enter();
    let _ = lab.set_standin("rack2-node1", "imex", "start_delay_ms=3000");
    lab.create(&stateful_set("g", 2, &in_rack(2, indexed(0, 4))));
    lab.running("g", 2);
    lab.ready_domain("nvlink-0", 2);
}

#[test]
fn invariant_6_imex_outlives_the_label_that_put_the_daemon_on_its_node() {
    let (lab, node) = (Lab::enter(), "rack1-node1");
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.running("p", 1);
    let pid = lab.in_node(node, "pgrep -x nvidia-imex");
    let label = |value: Value| json!({"metadata": {"labels": {"nvidia.com/gpu.present": value}}});
    let is_there = |pod: &Value| pod.name().starts_with("cliquet-daemon") && node_of(pod) == node;
    lab.rest_afterwards();
    lab.patch_node(node, label(Value::Null), label(json!("true")));
    std::thread::sleep(Duration::from_secs(5));
    assert_eq!(lab.in_node(node, "pgrep -x nvidia-imex; true"), pid);
    lab.delete("Pod", "p");
    lab.wait("the daemon leaves the idle node", || {
        !lab.list_in("cliquet-system", "Pod").iter().any(is_there)
    });
}
