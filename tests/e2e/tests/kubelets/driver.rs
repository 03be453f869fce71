//! A driver container, which has its own libraries and comes and goes.

use std::path::Path;

use crate::*;

#[test]
fn a_job_outlives_a_driver_root_that_is_emptied_and_refilled_and_is_told_of_no_failure() {
    let (lab, node) = (Lab::enter(), "rack2-node1");
    lab.create(&stateful_set("g", 2, &in_rack(2, indexed(0, 4))));
    lab.running("g", 2);
    lab.ready_domain("nvlink-0", 2);
    let pid = lab.imex_pid(node);
    let libraries = lab.in_node(node, &format!("grep -o '/.*libc.so.6' /proc/{}/maps | uniq", pid.trim()));
    assert!(libraries.starts_with("/driver/driver/"), "{libraries}");

    // A busy kubelet may warn of a slow volume as a Pod starts. It sends its Events in order.
    let events = |is_wanted: fn(&Value) -> bool| {
        let of_pods = lab.list("Event").into_iter().filter(|event| event["involvedObject"]["kind"] == "Pod");
        Vec::from_iter(of_pods.filter(is_wanted))
    };
    lab.wait("both starts are told", || events(|event| event["reason"] == "Started").len() == 2);
    let warnings = || events(|event| event["type"] == "Warning");
    let warnings_of_start = warnings();

    let (root, aside) = (lab.state.join("drivers").join(node), lab.state.join("emptied"));
    let shift = |from: &Path, to: &Path| {
        std::fs::create_dir_all(to).unwrap();
        let entries = from.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        entries.for_each(|name| std::fs::rename(from.join(&name), to.join(&name)).unwrap());
    };
    let wait_unharmed = |what, wanted: [&str; 2]| {
        lab.wait(what, || {
            let (status, domain) = (lab.fabric(node), lab.get("ComputeDomain", "nvlink-0").unwrap());
            assert!(
                domain["status"]["conditions"].items().iter().all(|it| it["status"] != "False"),
                "{domain}"
            );
            assert_ne!(channel_health(&lab, node), "Unhealthy");
            ["fabric", "imex"].map(|part| status[part]["state"].text()) == wanted
        })
    };
    shift(&root, &aside);
    lab.defer({
        let (aside, root) = (aside.clone(), root.clone());
        move |_| shift(&aside, &root)
    });
    wait_unharmed("both are unknown", ["Unknown", "Unknown"]);
    lab.in_doubt("nvlink-0", "IMEXReady", node);
    shift(&aside, &root);
    wait_unharmed("both are back", ["Healthy", "Ready"]);
    lab.ready_domain("nvlink-0", 2);
    assert_eq!((lab.imex_pid(node), warnings()), (pid, warnings_of_start));
}
