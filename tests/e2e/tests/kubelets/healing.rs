//! A node that mends itself.

use std::time::Duration;

use crate::*;

const RECORDS: &str = "/var/lib/kubelet/plugins/compute-domain.nvidia.com/cliquet-claims";

#[test]
fn after_a_reboot_a_pod_gets_its_channel_again_with_the_new_major() {
    let (lab, node) = (Lab::enter(), "rack2-node2");
    lab.rest_afterwards();
    lab.create(&stateful_set("g", 2, &in_rack(2, indexed(0, 4))));
    let name = lab.running("g", 2).iter().find(|pod| node_of(pod) == node).unwrap().name().to_owned();
    let devices = lab.state.join(format!("drivers/{node}/proc/devices"));
    std::fs::write(
        &devices,
        "Character devices:\n195 nvidia\n254 nvidia-caps-imex-channels\n510 nvidia-caps\n",
    )
    .unwrap();
    lab.try_run("dev", &["reboot", node]).unwrap();
    let major = [
        "-n",
        &lab.namespace,
        "exec",
        &name,
        "--",
        "stat",
        "-c",
        "%t",
        "/dev/nvidia-caps-imex-channels/channel0",
    ];
    lab.wait("it runs with the new major", || {
        lab.try_run("kubectl", &major).is_ok_and(|it| it.trim() == "fe")
    });
    lab.ready_domain("nvlink-0", 2);
}

#[test]
fn a_damaged_record_raises_an_event_and_its_channel_is_not_given_away() {
    let (lab, node) = (Lab::enter(), "rack1-node1");
    lab.create(&pod("p", &on(node, indexed(0, 1))));
    lab.running("p", 1);
    let (pid, claim) = (lab.imex_pid(node), lab.list("ResourceClaim").remove(0));
    lab.in_node(node, &format!("truncate --size 20 {RECORDS}/*.json"));
    lab.restart_plugin(node);
    lab.told("Node", node, &format!("the records of the claims {} cannot be read", uid(&claim)));
    lab.create(&pod("next", &on(node, indexed(1, 1))));
    lab.told("Pod", "next", "needs 1 node");
    lab.wait("the record is mended", || lab.fabric(node)["damaged"] == json!([]));
    lab.in_node(node, &format!("grep -q {} {RECORDS}/{}.json", claim.name(), uid(&claim)));
    assert!(lab.imex_pid(node) == pid && lab.pods("next")[0]["spec"]["nodeName"].is_null());
    lab.delete("Pod", "p");
    lab.running("next", 1);
}

#[test]
fn a_full_disk_holds_a_pod_up_with_the_reason_until_there_is_room() {
    let (lab, node) = (Lab::enter(), "rack1-node2");
    lab.in_node(
        node,
        &format!("mount -n -t tmpfs -o size=1m full {RECORDS} && head -c 1M /dev/zero >{RECORDS}/filler"),
    );
    lab.defer(move |lab| {
        lab.clear();
        lab.in_node(node, &format!("umount -n {RECORDS}"));
        lab.restart_plugin(node);
    });
    lab.restart_plugin(node);
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.told("Pod", "p", "No space left on device");
    lab.cured(Remedy::MendForPlugin, |_| drop(lab.in_node(node, &format!("rm {RECORDS}/filler"))));
    lab.running("p", 1);
    assert_eq!(lab.claim_files(node).len(), 2);
}

#[test]
fn claims_that_vanish_with_no_unprepare_are_forgotten_but_not_while_a_container_runs() {
    let (lab, node) = (Lab::enter(), "rack2-node1");
    lab.rest_afterwards();
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.running("p", 1);
    let pid = lab.imex_pid(node);
    // A record with no CDI file is what a crash in the middle of a Prepare leaves.
    let half = format!("{RECORDS}/00000000-0000-4000-8000-000000000000.json");
    lab.in_node(node, &format!("cp {RECORDS}/*.json {half}"));
    lab.restart_plugin(node);

    lab.in_node(node, "pkill -STOP -x kubelet");
    lab.defer(move |lab| drop(lab.in_node(node, "pkill -CONT -x kubelet; true")));
    lab.try_run("kubectl", &["-n", &lab.namespace, "delete", "pod", "p", "--force"]).unwrap();
    lab.wait("the half-prepared one is forgotten", || !lab.claim_files(node).contains(&half));
    // That is two more sweeps.
    std::thread::sleep(Duration::from_secs(11));
    assert_eq!(
        (lab.claim_files(node).len(), lab.imex_pid(node), lab.list("ResourceClaim").len()),
        (2, pid, 0)
    );

    lab.in_node(node, "rm /var/lib/kubelet/dra_manager_state && pkill -KILL -x kubelet");
    lab.wait("the node is clean", || lab.leftovers(node).is_empty() && lab.held().is_empty());
    let log = lab.in_system(&format!("logs {}", lab.component_on("plugin", node)));
    assert_eq!(log.matches("forgot a claim").count(), 2, "{log}");
}

#[test]
fn without_a_driver_the_plugin_starts_and_unprepares_and_then_finds_the_driver_again() {
    let (lab, node) = (Lab::enter(), "rack1-node2");
    lab.create(&pod("old", &on(node, indexed(0, 4))));
    lab.running("old", 1);
    // This is what the GPU Operator's driver container does when it restarts.
    lab.in_node(node, "mkdir /run/saved && mount -n --bind /run/nvidia/driver /run/saved && umount -n -l /run/nvidia/driver");
    lab.restart_plugin(node);
    lab.told("Node", node, "there is no libnvidia-ml.so.1");
    lab.delete("Pod", "old");
    lab.wait("it is gone", || lab.get("Pod", "old").is_none() && lab.claim_files(node).is_empty());
    lab.create(&pod("new", &on(node, indexed(1, 4))));
    lab.told("Pod", "new", "needs 1 node");
    lab.in_node(
        node,
        "mount -n --bind /run/saved /run/nvidia/driver && umount -n /run/saved && rmdir /run/saved",
    );
    lab.running("new", 1);
}
