//! The command line agrees with the API server, and spares it.

use crate::*;

#[test]
fn plan_refuses_what_the_api_server_refuses_and_reads_what_kubectl_reads() {
    let lab = Lab::enter();
    let example = include_str!("../../../../examples/prefill.yaml");
    let gpus = "limits: {nvidia.com/gpu: 3}";
    for (old, new, is_valid) in [
        (r#"index: "0""#, "index: 0", false),
        (gpus, "limits: {nvidia.com/gpu: 3500m}", false),
        (gpus, "requests: {nvidia.com/gpu: 3}", false),
        ("name: engine", "name: Engine", false),
        ("command:", "comand:", false),
        ("matchLabels: {app: prefill}", "matchLabels: {app: other}", false),
        ("command:", "env: [{name: A, value: a}, {name: A, value: b}]\n          command:", true),
        (gpus, r#"limits: {nvidia.com/gpu: " 4"}"#, true),
        (r#"index: "0""#, r##"index: "0"# comment"##, true),
    ] {
        // The server looks closely at a Deployment's template, and not at a StatefulSet's.
        let text = example.replace("StatefulSet", "Deployment").replace(old, new);
        let run =
            |command: &str| lab.shell(&format!("kubectl {command} -n $NS -f - <<'END'\n{text}\nEND\ntrue"));
        let (server, plan) = (run("apply --dry-run=server"), run("cliquet plan"));
        assert_eq!(
            (server.0 == 0, plan.0, plan.1.contains("fits now")),
            (is_valid, if is_valid { 0 } else { 2 }, is_valid),
            "{new}: {plan:?}"
        );
    }
}

#[test]
fn wait_on_a_job_that_has_ended_gives_its_outcome() {
    let lab = Lab::enter();
    for (name, code, word) in [("good", 0, "has succeeded"), ("bad", 1, "has failed: Job has reached")] {
        lab.create(
            &job(name, 1, &indexed(0, 4).annotated(EXIT, code)).with(json!({"spec": {"backoffLimit": 0}})),
        );
        lab.wait("it has ended", || lab.get("Job", name).unwrap()["status"]["conditions"].items().len() == 2);
        let said = lab.shell(&format!("kubectl cliquet wait -n $NS job/{name} --timeout 1h"));
        assert!(said.0 == code && said.1.contains(word), "{said:?}");
    }
}

#[test]
fn a_live_status_lists_each_kind_once() {
    let lab = Lab::enter();
    let lists = || {
        lab.shell(r#"kubectl get --raw /metrics | awk '/^apiserver_request_total.*"fabricnodes".*"cluster".*"LIST"/ {n += $2} END {print n}'"#).1
    };
    let before: usize = lists().trim().parse().unwrap();
    assert!(
        lab.shell("timeout 3 kubectl cliquet status --watch --rack rack1-node1").1.contains("0000..0001.1")
    );
    assert_eq!(lists().trim().parse(), Ok(before + 1));
}

#[test]
fn the_index_beside_a_hand_written_channel_is_warned_of_at_apply() {
    let lab = Lab::enter();
    lab.create(&hand_written("old", 0, "Single"));
    for (template, is_warned) in [("old-channel", true), ("nic", false)] {
        let workload = deployment("w", 0, &claiming(indexed(0, 4), "other", template));
        let said =
            lab.shell(&format!("kubectl -n $NS apply --dry-run=server -f {}", lab.file_of(&[workload]))).1;
        assert_eq!(said.contains("will not start"), is_warned, "{said}");
    }
}

#[test]
fn doctor_finds_no_fault_in_a_healthy_lab() {
    let lab = Lab::enter();
    let is_well = |(code, said): (i32, String)| code == 0 || (eprintln!("{said}"), false).1;
    assert!((0..5).any(|_| is_well(lab.shell("sleep 1; kubectl cliquet doctor"))));
}

/// The simulated lab's allocator runs on the host, and so takes no notice.
fn with_allocator_patched<T>(lab: &Lab, path: &str, value: &str, look: impl Fn() -> T) -> T {
    let patch = |value: &Value| {
        let patch = json!([{"op": "replace", "path": path, "value": value}]);
        lab.in_system(&format!("patch deployment cliquet-allocator --type=json -p {patch}"));
    };
    let installed: Value =
        serde_json::from_str(&lab.in_system("get deployment cliquet-allocator -o json")).unwrap();
    patch(&json!(value));
    let seen = look();
    patch(installed.pointer(path).unwrap());
    seen
}

#[test]
fn doctor_skips_what_rests_on_settings_that_it_cannot_read() {
    let lab = Lab::enter();
    let (code, report) =
        with_allocator_patched(&lab, "/spec/template/spec/containers/0/args/0", "--gang=odd", || {
            lab.cliquet("doctor")
        });
    let health = report["checks"].items().iter().find(|it| it["check"] == "Node health").unwrap();
    assert!(code != 0 && health["verdict"] == "skipped", "{health}");
    assert!(health["detail"].text().contains("odd"), "{health}");
}

#[test]
fn status_offers_no_room_where_no_allocator_is_installed() {
    let lab = Lab::enter();
    let label = "/metadata/labels/app.kubernetes.io~1name";
    let (code, said) = with_allocator_patched(&lab, label, "gone", || lab.shell("kubectl cliquet status"));
    assert!(code == 2 && said.contains("Cliquet is not installed"), "{said}");
}
