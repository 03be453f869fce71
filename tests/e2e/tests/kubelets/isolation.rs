//! Channel isolation, with our daemons and with the hosts' own IMEX.

use cliquet_api::names::{DRIVER, label};

use crate::*;

const RACK: [&str; 2] = ["rack1-node1", "rack1-node2"];

fn upgrade(lab: &Lab, values: &str) {
    lab.helm(&format!("upgrade cliquet charts/cliquet --reuse-values --wait=legacy --set {values}")).unwrap();
}

/// A lab that is under domain isolation again when the test ends.
fn enter() -> Lab {
    let lab = Lab::enter();
    lab.rest_afterwards();
    lab.defer(|lab| {
        upgrade(lab, "isolation=domain,imex.mode=driverManaged,imex.mutualTLS=false,logLevel=info")
    });
    lab
}

/// Starts a group with two GPUs on each node of the first rack, and gives its one channel.
fn halves(lab: &Lab) -> String {
    let apart = pod_affinity("podAntiAffinity", label::HOSTNAME, json!({"matchLabels": {"app": "g"}}));
    lab.create(&stateful_set("g", 2, &in_rack(1, indexed(0, 2)).with(apart)));
    let pods = lab.running("g", 2);
    assert_eq!(BTreeSet::from_iter(pods.iter().map(node_of)), RACK.into());
    let seen: Vec<_> = pods.iter().map(|pod| lab.channels(pod.name())).collect();
    assert!(seen[0].len() == 1 && seen[0] == seen[1], "{seen:?}");
    seen[0][0].clone()
}

#[test]
fn invariant_2_two_namespaces_share_two_nodes_on_their_own_channels_after_a_switch_that_ends_no_job() {
    let lab = enter();
    let pids = || RACK.map(|node| lab.imex_pid(node));
    lab.create(&pod("old", &on("rack2-node1", indexed(9, 4))));
    lab.running("old", 1);
    let old_pid = lab.imex_pid("rack2-node1");
    upgrade(&lab, "isolation=channel,imex.mutualTLS=true");
    lab.wait("the empty rack's IMEX stands", || lab.fabric(RACK[0])["imex"]["connected"] == json!([RACK[1]]));
    assert!(
        lab.shell("kubectl cliquet status")
            .1
            .contains("Pending channel isolation, until they are empty: 0000..0002.1.")
    );

    let (standing, other) = (pids(), Lab::enter());
    assert_eq!([halves(&lab), halves(&other)], ["channel1", "channel2"]);
    other.ready_domain("nvlink-0", 2);
    let (before, log) = (other.pods("g"), lab.daemon_log(RACK[0]));
    lab.delete("StatefulSet", "g");
    lab.wait("its channel is free", || {
        lab.get("Clique", &clique_id(1)).unwrap()["spec"]["domains"].items().len() == 1
    });
    assert_eq!((other.pods("g"), lab.daemon_log(RACK[0]), pids()), (before, log, standing.clone()));

    // A Pod that claims through a template gets its domain's channel, and one that wants them all gets none.
    let from =
        |template| in_rack(1, with_claim(0, json!({"name": "imex", "resourceClaimTemplateName": template})));
    for (name, mode) in [("mine", "Single"), ("all", "All")] {
        lab.create(&hand_written(name, 0, mode));
    }
    lab.create(&pod("mine", &from("mine-channel")));
    lab.running("mine", 1);
    assert_eq!(lab.channels("mine"), ["channel1"]);
    lab.create(&pod("all", &from("all-channel")));
    lab.told("Pod", "all", "allocationMode All is refused under channel isolation");
    lab.unmet("all", "Placed", "allocationMode All is refused");
    ["mine", "all"].iter().for_each(|pod| lab.delete("Pod", pod));

    assert_eq!((lab.imex_pid("rack2-node1"), lab.channels("old")), (old_pid, vec!["channel0".to_owned()]));
    lab.delete("Pod", "old");
    lab.wait("the other rack switches", || {
        lab.fabric("rack2-node1")["imex"]["connected"] == json!(["rack2-node2"])
    });

    // An idle node's daemon is replaced and joins again, while its peer under a job stays as it is.
    other.patch("StatefulSet", "g", json!({"spec": {"replicas": 1}}));
    let busy = usize::from(node_of(&other.get("Pod", "g-0").unwrap()) == RACK[1]);
    let key = lab.fabric(RACK[1 - busy])["publicKey"].clone();
    upgrade(&lab, "logLevel=debug");
    lab.wait("the new daemon is connected", || {
        let status = lab.fabric(RACK[1 - busy]);
        status["publicKey"] != key && status["imex"]["connected"] == json!([RACK[busy]])
    });
    assert_eq!(pids()[busy], standing[busy]);
}

#[test]
fn one_domains_claim_is_served_while_anothers_prepare_waits_on_the_same_node() {
    let lab = enter();
    upgrade(&lab, "isolation=channel");
    lab.wait("the rack has switched", || lab.fabric(RACK[0])["imex"]["connected"] == json!([RACK[1]]));
    lab.create(&hand_written("pair", 2, "Single").annotated(annotation::WAIT_FOR_PEERS, true));
    let patient =
        |node| on(node, with_claim(1, json!({"name": "imex", "resourceClaimTemplateName": "pair-channel"})));
    lab.create(&pod("patient-0", &patient(RACK[0])));
    let plugin = lab.component_on("plugin", RACK[0]);
    let prepares = format!(r#"nvidia_dra_requests_inflight{{driver="{DRIVER}",operation="prepare"}}"#);
    let is_waiting = || lab.metric(&plugin, &prepares) == Some(1.0);
    lab.wait("its Prepare waits", is_waiting);
    lab.create(&pod("quick", &on(RACK[0], indexed(0, 1))));
    lab.running("quick", 1);
    assert!(is_waiting() && lab.pods("patient")[0]["status"]["phase"] == "Pending");
    lab.create(&pod("patient-1", &patient(RACK[1])));
    lab.running("patient", 2);
}

#[test]
fn the_shared_imex_leaves_an_idle_node_to_a_driver_upgrade_and_comes_back() {
    let (lab, [busy, idle]) = (enter(), RACK);
    upgrade(&lab, "isolation=channel");
    let is_whole = || lab.fabric(busy)["imex"]["connected"] == json!([idle]);
    lab.wait("the rack has switched", is_whole);
    lab.create(&pod("job", &on(busy, indexed(0, 4))));
    lab.running("job", 1);
    let (pid, signals) = (lab.imex_pid(busy), || lab.daemon_log(busy).matches("SIGUSR1").count());
    // A peer that leaves this soon after a signal may not have been looked up.
    std::thread::sleep(std::time::Duration::from_secs(6));
    let signals_before = signals();
    let cordon = |value: Value| json!({"spec": {"unschedulable": value}});
    let pause = |value: Value| json!({"metadata": {"labels": {"nvidia.com/gpu.deploy.client": value}}});
    for (begin, end, command, said) in [
        (cordon(json!(true)), cordon(Value::Null), "verify 0000..0001.1", "cordoned"),
        (
            pause(json!("paused-for-driver-upgrade")),
            pause(Value::Null),
            "doctor",
            "paused-for-driver-upgrade",
        ),
    ] {
        RACK.iter().for_each(|node| lab.patch_node(node, begin.clone(), end.clone()));
        lab.wait("IMEX has left the idle node", || lab.imex_pid(idle).is_empty());
        let report = lab.cliquet(command).1.to_string();
        assert!(report.contains(said), "{report}");
        RACK.iter().for_each(|node| lab.patch("Node", node, end.clone()));
        lab.wait("it is back", || is_whole() && lab.fabric(idle)["imex"]["connected"] == json!([busy]));
    }
    assert_eq!((lab.imex_pid(busy), signals()), (pid, signals_before));
}

#[test]
#[ignore = "it mostly waits, for a minute or two; ./dev test slow runs it"]
fn the_hosts_own_imex_is_asked_before_each_prepare_and_each_domain_still_gets_its_own_channel() {
    let lab = enter();
    lab.in_system("delete daemonset cliquet-daemon --cascade=foreground");
    upgrade(&lab, "imex.mode=hostManaged,imex.hostSocketPath=/etc/standin/imex.sock");
    lab.told("Node", RACK[0], "the host's nvidia-imex service does not answer");
    lab.cured(Remedy::StartHostsImex, |_| {
        for node in [RACK[0], "rack2-node1", "rack2-node2"] {
            start_hosts_imex(&lab, node, "/run/nvidia/driver/etc/standin/imex.sock");
        }
        // This one is outside the driver root, and only the service's config tells of it.
        start_hosts_imex(&lab, RACK[1], "/var/run/nvidia-imex/control.sock");
    });
    let other = Lab::enter();
    assert_eq!([halves(&lab), halves(&other)], ["channel1", "channel2"]);
    assert_eq!(lab.shell("kubectl cliquet wait sts/g -n $NS").0, 0);
    assert!(lab.list_in("cliquet-system", "Pod").iter().all(|pod| !pod.name().contains("daemon")));

    // The next regular check is seconds away, so it is the one for this Prepare that must notice.
    let mend = lab.set_standin(RACK[0], "imex", "state=SHUTTING_DOWN");
    let bound = json!({"spec": {"nodeName": RACK[0]}});
    lab.create(&pod("late", &indexed(0, 0).annotated(annotation::CONTAINERS, "main").with(bound)));
    lab.told("Pod", "late", "SHUTTING_DOWN");
    assert_eq!(lab.get("Pod", "late").unwrap()["status"]["phase"], "Pending");
    mend();
    lab.running("late", 1);
    assert_eq!(lab.channels("late"), ["channel1"]);
}
