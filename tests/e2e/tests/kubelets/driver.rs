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
    let is_bad_news = |event: &Value| event["type"] == "Warning" && event["involvedObject"]["kind"] == "Pod";
    assert_eq!((lab.imex_pid(node), lab.list("Event").into_iter().find(is_bad_news)), (pid, None));
}
