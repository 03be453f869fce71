//! `verify`, on racks that are well, full and broken.

use std::process::Command;

use crate::*;

/// Its exit code, and for each rack the last check as `name verdict nodes: detail`.
fn verify(lab: &Lab, arguments: &str) -> (i32, Vec<String>, Value) {
    let (code, output) = lab.shell(&format!("kubectl cliquet verify -n $NS -o json {arguments}"));
    let report: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
    let last = |rack: &Value| {
        let check = rack["checks"].items().last().unwrap();
        let nodes = Vec::from_iter(check["nodes"].items().iter().map(Json::text)).join(",");
        format!("{} {} {nodes}: {}", check["check"].text(), check["verdict"].text(), check["detail"].text())
    };
    assert!(lab.list("Job").is_empty() && lab.list("Pod").iter().all(|pod| !pod.name().contains("verify")));
    lab.wait("its nodes are free", || lab.held().len() == lab.pods("").len());
    (code, report["racks"].items().iter().map(last).collect(), report)
}

#[track_caller]
fn assert_ends((code, racks, report): &(i32, Vec<String>, Value), wanted_code: i32, parts: &[&str]) {
    let is_right = racks.len() == parts.len() && racks.iter().zip(parts).all(|(it, part)| it.contains(part));
    assert!(*code == wanted_code && is_right, "{code} {report:#}");
}

#[test]
fn it_passes_a_free_rack_skips_a_full_one_and_leaves_even_the_least_important_job_alone() {
    let lab = Lab::enter();
    lab.create(&object("scheduling.k8s.io/v1", "PriorityClass", "least").with(json!({"value": -1000})));
    let template = in_rack(1, indexed(0, 4)).with(json!({"spec": {"priorityClassName": "least"}}));
    lab.create(&stateful_set("g", 2, &template));
    let look = || {
        (Vec::from_iter(lab.running("g", 2).iter().map(|it| uid(it).to_owned())), lab.imex_pid("rack1-node1"))
    };
    let before = look();
    assert_ends(
        &verify(&lab, ""),
        0,
        &["Room skipped : the rack is full", "Channel pass : in every Pod, channel0"],
    );
    assert_ends(&verify(&lab, "0000..0001.1"), 2, &["Room skipped"]);
    assert_eq!(look(), before);
}

#[test]
fn it_runs_the_users_command_as_it_was_typed_and_names_the_node_where_that_fails() {
    let (lab, rack) = (Lab::enter(), clique_id(1));
    let run = |script| verify(&lab, &format!("{rack} --image lab.test/busybox:1 -- sh -c '{script}'"));
    let passed = run(
        "NNODES() { echo typed; }; echo $NODE_RANK of $NNODES, $(ls /dev/nvidia-caps-imex-channels) $(NNODES)",
    );
    assert_ends(&passed, 0, &["Command pass"]);
    assert_eq!(passed.2["racks"][0]["output"], "0 of 2, channel0 typed\n");
    let failed = run("[ $NODE_RANK = 0 ] || { echo too slow; exit 3; }; sleep 1000");
    assert_ends(&failed, 1, &["Command fail rack1-node"]);
    assert!(
        failed.1[0].ends_with(": it exited with 3: too slow") && !failed.1[0].contains(','),
        "{}",
        failed.1[0]
    );
}

#[test]
fn it_names_a_node_whose_imex_crashes_and_nodes_that_do_not_connect() {
    let lab = Lab::enter();
    lab.rest_afterwards();
    let _ = lab.set_standin("rack1-node2", "imex", "crash=1");
    let admit = lab.set_standin("rack2-node1", "imex", "refuse_peers=1");
    let ends =
        [" fail rack1-node2: IMEX has failed: nvidia-imex ended", "Peers fail rack2-node1,rack2-node2"];
    assert_ends(&verify(&lab, "--timeout 15s"), 1, &ends);
    admit();
    let (code, said) = lab.shell("helm -n cliquet-system test cliquet --logs");
    assert!(code == 1 && said.contains("rack1-node2: IMEX has failed"), "{said}");
}

#[test]
fn it_fails_a_node_by_the_installed_rules_of_health() {
    let lab = Lab::enter();
    lab.rest_afterwards();
    let revision = lab.helm("history cliquet --max 1 -o json").unwrap();
    let revision = serde_json::from_str::<Value>(&revision).unwrap()[0]["revision"].take();
    lab.defer(move |lab| drop(lab.helm(&format!("rollback cliquet {revision} --wait=legacy")).unwrap()));
    let rule = "recovery.failedIf={label:example.com/state=broken}";
    lab.helm(&format!("upgrade cliquet charts/cliquet --reuse-values --wait=legacy --set {rule}")).unwrap();
    let state = |value: Value| json!({"metadata": {"labels": {"example.com/state": value}}});
    lab.patch_node("rack1-node2", state(json!("broken")), state(Value::Null));
    let (code, _, report) = verify(&lab, "0000..0001.1 --timeout 15s");
    let first = &report["racks"][0]["checks"][0];
    assert!(code == 1 && first["check"] == "Nodes" && first["nodes"] == json!(["rack1-node2"]), "{report}");
}

#[test]
fn it_cleans_up_after_ctrl_c() {
    let lab = Lab::enter();
    let arguments = ["verify", "-n", &lab.namespace, "--image", "lab.test/busybox:1", "--", "sleep", "1000"];
    let mut command = Command::new("kubectl-cliquet").args(arguments).spawn().unwrap();
    lab.running("", 4);
    lab.shell(&format!("kill -INT {}", command.id()));
    assert_eq!(command.wait().unwrap().code(), Some(130));
    assert!(lab.list("Job").is_empty() && lab.list("Pod").is_empty());
    lab.wait("its Services are gone", || lab.list("Service").is_empty());
}
