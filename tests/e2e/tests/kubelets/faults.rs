//! Restarts and slow parts.

use std::time::Duration;

use crate::*;

fn on(node: &str, template: Value) -> Value {
    template
        .annotated(annotation::SIZE, 1)
        .with(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}))
}

fn imex_state(lab: &Lab, node: &str) -> String {
    lab.get("FabricNode", node).map(|it| it["status"]["imex"]["state"].text().to_owned()).unwrap_or_default()
}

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
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(lab.pods("p")[0]["status"]["phase"], "Pending");
    recover();
    lab.running("p", 1);
    assert!(!lab.list("Event").iter().any(|event| event["reason"] == "FailedPrepareDynamicResources"));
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
    let lab = Lab::enter();
    let recover = lab.set_standin("rack1-node2", "imex", "state=INITIALIZING");
    lab.create(&pod("first", &on("rack1-node2", indexed(0, 4))));
    lab.wait("IMEX is starting", || imex_state(&lab, "rack1-node2") == "Starting");
    lab.delete("Pod", "first");
    lab.wait("it is gone", || lab.get("Pod", "first").is_none());
    let log = lab.in_system(&format!("logs {}", lab.component_on("plugin", "rack1-node2")));
    assert!(log.contains("its Pod is being deleted"), "{log}");
    recover();
    lab.create(&pod("second", &on("rack1-node2", indexed(1, 4))));
    lab.running("second", 1);
    assert_eq!(
        lab.in_node("rack1-node2", "find /run/cdi /var/lib/kubelet/plugins/*/cliquet-claims -type f")
            .lines()
            .count(),
        2
    );
}

#[test]
fn the_slice_comes_back_after_kubelet_wipes_it() {
    let lab = Lab::enter();
    let slice =
        || lab.list("ResourceSlice").into_iter().find(|slice| slice["spec"]["nodeName"] == "rack2-node1");
    let old = slice().unwrap();
    lab.in_node("rack2-node1", "pkill -x kubelet");
    lab.until("there is a new slice", || slice().filter(|new| uid(new) != uid(&old)));
    // The lab has no device plugin to tell the new kubelet of its GPUs.
    let gpus = json!({"nvidia.com/gpu": "4"});
    let has_gpus =
        || lab.get("Node", "rack2-node1").unwrap()["status"]["allocatable"]["nvidia.com/gpu"] == "4";
    lab.patch("Node", "rack2-node1", json!({"status": {"capacity": gpus, "allocatable": gpus}}));
    lab.wait("the node has its GPUs", has_gpus);
    lab.create(&stateful_set("p", 1, &on("rack2-node1", indexed(0, 4))));
    lab.running("p", 1);
}

#[test]
fn a_crashed_imex_is_restarted_and_a_replaced_daemon_keeps_its_slot_and_its_peers() {
    let lab = Lab::enter();
    lab.create(&stateful_set("g", 2, &indexed(0, 4)));
    let pods = lab.running("g", 2);
    let (hurt, peer, before) = (node_of(&pods[0]), node_of(&pods[1]), lab.ready_domain("nvlink-0", 2));
    let (runs, peer_runs) = (lab.imex_runs(hurt), lab.imex_runs(peer));
    lab.in_node(hurt, "pkill -KILL -x nvidia-imex");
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
fn b10_pods_created_while_the_allocator_was_down_are_woken() {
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
    assert!(pods[1]["metadata"]["annotations"][annotation::WOKEN].is_string());
}

#[test]
fn a_plugin_may_write_only_its_own_nodes_objects() {
    let lab = Lab::enter();
    let pod = lab.component_on("plugin", "rack1-node1");
    let token = lab
        .in_system(&format!("create token cliquet-plugin --bound-object-kind Pod --bound-object-name {pod}"));
    let (server, ca) = (
        format!("https://{}:6443", std::fs::read_to_string(lab.state.join("api-address")).unwrap().trim()),
        lab.state.join("pki/ca.crt"),
    );
    let rewrite = |node: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let login = [
            "--kubeconfig=/dev/null",
            "--server",
            &server,
            "--certificate-authority",
            ca.to_str().unwrap(),
            "--token",
            token.trim(),
        ];
        let path = format!("/apis/cliquet.dev/v1alpha1/fabricnodes/{node}?dryRun=All");
        std::fs::write(&file, lab.get("FabricNode", node).unwrap().to_string()).unwrap();
        lab.try_run(
            "kubectl",
            &[&login[..], &["replace", "--raw", &path, "-f", file.path().to_str().unwrap()]].concat(),
        )
    };
    assert!(rewrite("rack1-node2").unwrap_err().contains("only the objects of its own node"));
    lab.wait("it may write its own", || rewrite("rack1-node1").is_ok());
}

#[test]
fn a_peer_whose_imex_starts_late_is_connected_without_waiting_for_imexs_own_retry() {
    let lab = Lab::enter();
    let _ = lab.set_standin("rack2-node1", "imex", "start_delay_ms=3000");
    let in_rack = json!({"spec": {"nodeSelector": {"nvidia.com/gpu.clique": clique_id(2)}}});
    lab.create(&stateful_set("g", 2, &indexed(0, 4).with(in_rack)));
    lab.running("g", 2);
    let is_connected =
        |node| lab.get("FabricNode", node).unwrap()["status"]["imex"]["unreachable"] == json!([]);
    lab.ready_domain("nvlink-0", 2);
    lab.wait("they reach each other", || is_connected("rack2-node1") && is_connected("rack2-node2"));
}

#[test]
fn a_driver_root_that_is_unmounted_and_mounted_again_is_followed() {
    let (lab, node) = (Lab::enter(), "rack1-node2");
    let is = |state| lab.get("FabricNode", node).unwrap()["status"]["fabric"]["state"] == state;
    // This is what the GPU Operator's driver container does when it restarts.
    lab.in_node(node, "mkdir /run/saved && mount -n --bind /run/nvidia/driver /run/saved && umount -n -l /run/nvidia/driver");
    lab.wait("the driver is missed", || is("Unknown"));
    lab.in_node(
        node,
        "mount -n --bind /run/saved /run/nvidia/driver && umount -n /run/saved && rmdir /run/saved",
    );
    lab.wait("it is found again", || is("Healthy"));
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.running("p", 1);
}

#[test]
fn invariant_6_imex_outlives_the_label_that_put_the_daemon_on_its_node() {
    let (lab, node) = (Lab::enter(), "rack1-node1");
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.running("p", 1);
    let pid = lab.in_node(node, "pgrep -x nvidia-imex");
    let label = |value: Value| json!({"metadata": {"labels": {"nvidia.com/gpu.present": value}}});
    let is_there = |pod: &Value| pod.name().starts_with("cliquet-daemon") && node_of(pod) == node;
    lab.defer(move |lab| {
        lab.component_on("daemon", node);
        lab.component_on("plugin", node);
        let ready = format!(
            "wait pods --field-selector spec.nodeName={node} --all --for condition=Ready --timeout 2m"
        );
        lab.wait("the node is back", || {
            lab.try_run("kubectl", &format!("-n cliquet-system {ready}").split(' ').collect::<Vec<_>>())
                .is_ok()
        });
    });
    lab.patch_node(node, label(Value::Null), label(json!("true")));
    std::thread::sleep(Duration::from_secs(5));
    assert_eq!(lab.in_node(node, "pgrep -x nvidia-imex; true"), pid);
    lab.delete("Pod", "p");
    lab.wait("the daemon leaves the idle node", || {
        !lab.list_in("cliquet-system", "Pod").iter().any(is_there)
    });
}
