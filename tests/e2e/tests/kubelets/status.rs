//! Status that tells the truth, and Pods that wait for it.

use crate::*;

#[test]
#[ignore = "it mostly waits, for a minute or two; ./dev test slow runs it"]
fn a_frozen_imex_a_hung_tool_and_a_blocked_peer_each_show_with_their_node() {
    let (lab, node) = (Lab::enter(), "rack1-node2");
    lab.create(&stateful_set("g", 2, &in_rack(1, indexed(0, 4))));
    lab.running("g", 2);
    let pid = lab.imex_pid(node);
    let health_is = |wanted: &str| channel_health(&lab, node) == wanted;
    let silent = format!("{node}: nvidia-imex-ctl did not answer");

    lab.ready_domain("nvlink-0", 2);
    lab.in_node(node, "pkill -STOP -x nvidia-imex");
    lab.in_doubt("nvlink-0", "IMEXReady", &silent);
    lab.wait("kubelet shows the channel as unknown", || health_is("Unknown"));
    lab.in_node(node, "pkill -CONT -x nvidia-imex");

    lab.ready_domain("nvlink-0", 2);
    lab.wait("kubelet shows it as healthy", || health_is("Healthy"));
    let mend = lab.set_standin(node, "imex", "hang_ctl=1");
    lab.in_doubt("nvlink-0", "Ready", &silent);
    assert_eq!(lab.shell("kubectl cliquet wait sts/g -n $NS --timeout 0s").0, 1);
    let check =
        ["-n", "cliquet-system", "exec", &lab.component_on("daemon", node), "--", "cliquet-daemon", "check"];
    assert!(lab.try_run("kubectl", &check).unwrap_err().contains("nvidia-imex-ctl did not answer"));
    mend();

    let address = lab.ready_domain("nvlink-0", 2)["status"]["nodes"][0]["ipAddress"].text().to_owned();
    let signals = || lab.daemon_log(node).matches("SIGUSR1").count();
    let before = signals();
    lab.in_node(node, &format!("ip route add blackhole {address}"));
    lab.unmet("nvlink-0", "PeersConnected", &format!("{node} does not reach rack1-node1"));
    lab.in_node(node, &format!("ip route delete blackhole {address}"));
    lab.ready_domain("nvlink-0", 2);
    assert_eq!((lab.imex_pid(node), signals()), (pid, before));
}

#[test]
fn an_imex_that_says_it_is_unwell_is_unhealthy_to_kubelet() {
    let (lab, node) = (Lab::enter(), "rack2-node2");
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.running("p", 1);
    let _ = lab.set_standin(node, "imex", "state=SHUTTING_DOWN");
    lab.unmet("nvlink-0", "IMEXReady", "SHUTTING_DOWN");
    lab.wait("kubelet shows the channel as unhealthy", || channel_health(&lab, node) == "Unhealthy");
}

#[test]
fn with_the_barrier_a_replacement_waits_until_its_peer_has_found_the_restarted_imex() {
    let (lab, [hurt, peer]) = (Lab::enter(), ["rack1-node1", "rack1-node2"]);
    lab.create(&stateful_set("g", 2, &in_rack(1, indexed(0, 4)).annotated(annotation::WAIT_FOR_PEERS, true)));
    let name = lab.running("g", 2).iter().find(|pod| node_of(pod) == hurt).unwrap().name().to_owned();
    let _ = lab.set_standin(peer, "imex", "redial_delay_ms=10000");
    let connections = || lab.daemon_log(peer).matches("connected to node").count();
    let before = connections();
    lab.in_node(hurt, "pkill -KILL -x nvidia-imex");
    lab.replace(&name);
    assert_eq!(connections(), before + 1);
}

#[test]
fn a_frozen_daemon_shows_with_its_node_and_its_imex_is_left_alone() {
    let (lab, node) = (Lab::enter(), "rack1-node2");
    lab.create(&stateful_set("g", 2, &in_rack(1, indexed(0, 4))));
    lab.ready_domain("nvlink-0", 2);
    let (pid, thaw) =
        (lab.imex_pid(node), move |lab: &Lab| lab.in_node(node, "pkill -CONT -x cliquet-daemon"));
    lab.defer(move |lab| drop(thaw(lab)));
    lab.in_node(node, "pkill -STOP -x cliquet-daemon");
    lab.unmet("nvlink-0", "IMEXReady", &format!("{node}: cliquet-daemon is not running"));
    thaw(&lab);
    lab.ready_domain("nvlink-0", 2);
    assert_eq!(lab.imex_pid(node), pid);
}

#[test]
#[ignore = "it mostly waits, for a minute or two; ./dev test slow runs it"]
fn with_the_barrier_no_member_starts_before_a_late_one_and_all_are_woken_after_kubelet_gave_up() {
    let lab = Lab::enter();
    let recoveries =
        ["rack1-node2", "rack2-node2"].map(|node| lab.set_standin(node, "imex", "state=INITIALIZING"));
    lab.create(&stateful_set("eager", 2, &in_rack(1, indexed(0, 4))));
    lab.create(&stateful_set(
        "patient",
        2,
        &in_rack(2, indexed(1, 4)).annotated(annotation::WAIT_FOR_PEERS, true),
    ));
    assert_eq!(node_of(&lab.running("eager", 1)[0]), "rack1-node1");
    lab.unmet("nvlink-1", "PeersConnected", "rack2-node2");
    let first = lab
        .until("it is bound", || lab.pods("patient").into_iter().find(|pod| node_of(pod) == "rack2-node1"));
    lab.told("Pod", first.name(), "wait-for-peers holds it back: IMEX is not ready on rack2-node2");
    for name in ["patient-0", "patient-1"] {
        lab.told("Pod", name, "cannot prepare the NVLink channel");
    }
    lab.running("", 1);
    recoveries.iter().for_each(|recover| recover());
    lab.running("", 4);
    assert!(
        lab.pods("patient").iter().all(|pod| pod["metadata"]["annotations"][annotation::WAKE_UP].is_string())
    );
}

#[test]
fn a_domain_forms_with_no_dns_and_its_daemons_know_no_resolver_to_ask() {
    let lab = Lab::enter();
    lab.create(&stateful_set("g", 2, &in_rack(1, indexed(0, 4))));
    lab.ready_domain("nvlink-0", 2);
    assert_eq!(lab.daemon_file("rack1-node1", "/etc/resolv.conf").trim(), "nameserver 127.0.0.1");
    assert!(lab.list_in("kube-system", "Pod").is_empty());
}

#[test]
fn a_hosts_own_imex_is_named_and_keeps_groups_away_until_it_stops() {
    let (lab, node) = (Lab::enter(), "rack2-node1");
    start_hosts_imex(&lab, node, "/run/imex.sock");
    lab.told("Node", node, "stop and mask nvidia-imex.service");
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.told("Pod", "p", "needs 1 node");
    assert!(is_gated(&lab.pods("p")[0]) && lab.held().is_empty());
    lab.in_node(node, "pkill -x nvidia-imex");
    lab.running("p", 1);
}
