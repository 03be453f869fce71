//! Domains that form, change and share a rack, with the real plugin and daemon on every node.

use crate::*;

fn imex_file(lab: &Lab, node: &str, name: &str) -> String {
    std::fs::read_to_string(lab.state.join("roots").join(node).join(name)).unwrap()
}

fn slots(domain: &Value) -> Vec<(String, usize)> {
    domain["status"]["nodes"]
        .items()
        .iter()
        .map(|it| (it["name"].text().to_owned(), it["index"].count()))
        .collect()
}

#[test]
fn invariant_4_eighteen_nodes_that_join_one_by_one_all_get_a_slot_and_a_new_domain_of_that_name_new_peer_names()
 {
    let (lab, mut lists) = (Lab::enter(), BTreeSet::new());
    for _ in 0..2 {
        lab.create(&hand_written("mine", 18, "Single").annotated(annotation::WAIT_FOR_PEERS, true));
        lab.until("the template exists", || lab.get("ResourceClaimTemplate", "mine-channel"));
        lab.create(&stateful_set("g", 18, &in_rack(1, claiming(plain(4), "imex", "mine-channel"))));
        lab.running("g", 18);
        let taken: BTreeSet<_> =
            slots(&lab.ready_domain("mine", 18)).into_iter().map(|(_, slot)| slot).collect();
        assert_eq!(taken, (0..18).collect());
        assert!(
            imex_file(&lab, "rack1-node1", "imex/domain/nodes.cfg")
                .lines()
                .all(|name| lists.insert(name.to_owned()))
        );
        lab.clear();
        lab.delete("ComputeDomain", "mine");
        lab.wait("it is gone", || lab.get("ComputeDomain", "mine").is_none());
    }
}

#[test]
fn invariant_4_survivors_keep_their_imex_and_their_slot_when_two_nodes_and_the_allocator_are_replaced() {
    let lab = Lab::enter();
    lab.create(&stateful_set("g", 5, &indexed(0, 4)));
    let pods = lab.running("g", 5);
    let before = slots(&lab.ready_domain("nvlink-0", 5));
    let survivors: Vec<_> = pods[2..].iter().map(|pod| (node_of(pod), lab.imex_runs(node_of(pod)))).collect();
    for pod in &pods[..2] {
        lab.patch_node(
            node_of(pod),
            json!({"spec": {"unschedulable": true}}),
            json!({"spec": {"unschedulable": null}}),
        );
        assert_eq!(rack_of(node_of(&lab.replace(pod.name()))), rack_of(node_of(pod)));
        std::thread::sleep(Duration::from_secs(1));
    }
    lab.try_run("sh", &["-c", "kill -KILL $(cat \"$LAB_STATE/allocator.pid\")"]).unwrap();
    lab.replace("g-0");
    let after = slots(&lab.ready_domain("nvlink-0", 5));
    for (node, runs) in survivors {
        let seat = before.iter().find(|(name, _)| name == node).unwrap();
        let log = lab.daemon_log(node);
        let id = log.rsplit("started as node ").next().unwrap().split(' ').next().unwrap();
        assert!(after.contains(seat) && id == seat.1.to_string() && lab.imex_runs(node) == runs, "{log}");
        assert!(!log.contains("dropped a repeated SIGUSR1"), "{log}");
    }
}

#[test]
fn restarting_one_group_sends_its_neighbour_no_signal_and_no_change() {
    let lab = Lab::enter();
    lab.create(&stateful_set("calm", 4, &in_rack(1, indexed(0, 4))));
    let nodes = nodes_of(&lab.running("calm", 4));
    lab.ready_domain("nvlink-0", 4);
    let look = || {
        nodes.iter().map(|node| (lab.daemon_log(node), imex_file(&lab, node, "hosts"))).collect::<Vec<_>>()
    };
    let before = look();
    for _ in 0..5 {
        lab.create(&stateful_set("restless", 4, &in_rack(1, indexed(1, 4))));
        lab.running("restless", 4);
        lab.delete("StatefulSet", "restless");
        lab.wait("its nodes are free", || lab.held().len() == 4 && lab.list("Pod").len() == 4);
    }
    assert_eq!(look(), before);
}

#[test]
fn each_sick_fabric_has_its_own_reason_takes_no_group_and_recovers() {
    let lab = Lab::enter();
    lab.create(&pod("mover", &on("rack2-node6", indexed(1, 4))));
    lab.running("mover", 1);
    let zero = format!("cluster={:032}", 0);
    let faults = [
        ("state=2", "Registering", "1 with a fabric that is still registering"),
        ("health=2", "Unhealthy", "1 with an unhealthy fabric"),
        ("gpu1.clique=7", "Mixed", "1 with GPUs in different cliques"),
        ("init_error=9", "Unknown", "1 without a working GPU driver"),
        (&zero, "Absent", ""),
        ("clique=7", "Changed", "1 with a changed clique"),
    ];
    let nodes: Vec<_> = (1..=faults.len()).map(|number| node_name(2, number)).collect();
    let cures: Vec<_> = nodes
        .iter()
        .zip(&faults)
        .map(|(node, (setting, ..))| lab.set_standin(node, "nvml", setting))
        .collect();
    for (node, (_, state, _)) in nodes.iter().zip(&faults) {
        lab.wait(state, || lab.fabric(node)["fabric"]["state"] == *state);
    }
    lab.unmet("nvlink-1", "Ready", "rack2-node6: its fabric is Changed");
    // All six still bear the label of this rack, and no other node can take the group.
    occupy(&lab, 1, 1..=18);
    lab.create(&stateful_set("g", 17, &in_rack(2, indexed(0, 4))));
    let message = lab.told("Pod", "g-0", "has 12");
    assert!(faults.iter().all(|(.., words)| message.contains(words)), "{message}");
    cures.iter().for_each(|cure| cure());
    lab.running("g", 17);
    lab.ready_domain("nvlink-1", 1);
}

#[test]
fn nvml_that_hangs_crashes_or_hides_a_fault_takes_its_node_out_until_it_is_well() {
    let lab = Lab::enter();
    let faults = [
        ("hang=1", "Unknown", "did not answer"),
        ("abort=1", "Unknown", "NVML crashed"),
        ("newest_layout=2\ngpu3.mask=16", "Unhealthy", "GPU 3 is unhealthy"),
        ("fabric_error=3", "Unhealthy", "its model has one"),
        ("fabric_error=3\nname=Unknown Error", "Unhealthy", "they were in clique"),
        ("mask=1", "Healthy", "degraded bandwidth"),
    ];
    let nodes = (1..).map(|number| node_name(1, number)).zip(faults);
    let cures: Vec<_> =
        nodes.clone().map(|(node, (setting, ..))| lab.set_standin(&node, "nvml", setting)).collect();
    for (node, (setting, state, text)) in nodes.clone() {
        let is_so = |fabric: &Value| fabric["state"] == state && fabric["reason"].text().contains(text);
        lab.wait(&format!("{setting} shows"), || is_so(&lab.fabric(&node)["fabric"]));
    }
    cures.iter().for_each(|cure| cure());
    let well = json!({"state": "Healthy", "reason": ""});
    nodes.for_each(|(node, _)| lab.wait("it is well", || lab.fabric(&node)["fabric"] == well));
}

#[test]
fn a_slow_list_of_peers_is_unknown_until_it_comes_and_then_counts() {
    let lab = Lab::enter();
    let _ = lab.set_standin("rack1-node1", "imex", "list_delay_ms=6000");
    lab.create(&stateful_set("g", 18, &in_rack(1, indexed(0, 4))));
    lab.in_doubt("nvlink-0", "PeersConnected", "rack1-node1: nvidia-imex-ctl has not listed");
    lab.ready_domain("nvlink-0", 18);
}

#[test]
fn doctor_names_racks_that_report_one_clique() {
    let (lab, node) = (Lab::enter(), "rack2-node17");
    let finding = || {
        let checks = lab.cliquet("doctor").1["checks"].take();
        checks.items().iter().find(|it| it["check"] == "Cliques").unwrap().clone()
    };
    assert_eq!(finding()["verdict"], "pass");
    let undo = lab.set_standin(node, "nvml", &format!("cluster={:032}", 1));
    let found = lab.until("it fails", || Some(finding()).filter(|it| it["verdict"] == "fail"));
    assert!(
        found["detail"].text().starts_with(&format!("19 nodes report the clique {}", clique_id(1))),
        "{found}"
    );
    undo();
    lab.wait("it is back", || lab.fabric(node)["clique"] == clique_id(2));
}
