//! The webhook, behind a real API server.

use crate::*;

#[test]
fn a_bad_index_is_refused_with_its_key_its_value_and_the_pod() {
    let lab = Lab::enter();
    for value in ["abc", ""] {
        let refusal = lab.try_create(&pod("victim", &indexed(value, 1)), false).unwrap_err();
        assert!(
            [annotation::INDEX, &format!("{value:?}"), "victim"].iter().all(|part| refusal.contains(part)),
            "{refusal}"
        );
    }
}

#[test]
fn a_dead_webhook_blocks_only_annotated_pods() {
    let lab = Lab::enter();
    lab.patch(
        "Namespace",
        &lab.namespace,
        json!({"metadata": {"labels": {"cliquet.dev/prefer-clique": "true"}}}),
    );
    stop(&lab, "webhook");
    lab.create(&pod("plain", &plain(1)));
    assert!(
        lab.try_create(&pod("annotated", &indexed(0, 1)), false).unwrap_err().contains("index.cliquet.dev")
    );
    // Its own Pods can be created, or this would not return.
    start(&lab, "webhook");
    lab.create(&pod("annotated", &indexed(0, 1)));
}

#[test]
fn a_native_sidecar_keeps_its_restart_policy_and_gets_no_channel() {
    let lab = Lab::enter();
    let sidecar =
        plain(0)["spec"]["containers"][0].clone().with(json!({"name": "proxy", "restartPolicy": "Always"}));
    lab.create(&deployment("decode", 1, &indexed(0, 1).with(json!({"spec": {"initContainers": [sidecar]}}))));
    let pod = lab.running("decode", 1).remove(0);
    let sidecar = &pod["spec"]["initContainers"][0];
    assert!(sidecar["restartPolicy"] == "Always" && sidecar["resources"]["claims"].is_null(), "{sidecar}");
    assert_eq!(lab.channels(pod.name()), ["channel0"]);
}

#[test]
fn its_own_output_is_admitted_unchanged_and_updates_are_left_alone() {
    let lab = Lab::enter();
    let held = json!({"metadata": {"finalizers": ["lab.test/hold"]}});
    let once =
        lab.try_create(&pod("p", &indexed(0, 1).annotated(annotation::SIZE, 1)).with(held), true).unwrap();
    let twice = lab.create(&once);
    assert_eq!((&once["spec"], &once["metadata"]["labels"]), (&twice["spec"], &twice["metadata"]["labels"]));
    lab.running("p", 1);
    lab.patch(
        "Pod",
        "p",
        json!({"metadata": {"finalizers": null, "annotations": {annotation::INDEX: "no longer valid"}}}),
    );
}

#[test]
fn a_copy_of_a_running_pod_is_placed_by_itself() {
    let lab = Lab::enter();
    lab.create(&pod("original", &indexed(0, 4).annotated(annotation::SIZE, 2)));
    let original = lab.running("original", 1).remove(0);
    let fresh = json!({"metadata": {"name": "copy", "uid": null, "resourceVersion": null}, "spec": {"nodeName": null}, "status": null});
    lab.create(&original.clone().with(fresh).with(object("v1", "Pod", "copy")));
    assert_ne!(node_of(&lab.running("copy", 1)[0]), node_of(&original));
    assert_eq!(lab.channels("copy"), ["channel0"]);
}

#[test]
fn a_dry_run_and_a_pod_refused_by_quota_leave_nothing() {
    let lab = Lab::enter();
    let shown = lab.try_create(&pod("dry", &indexed(1, 4)), true).unwrap();
    assert!(is_gated(&shown) && shown["spec"]["resourceClaims"][0]["name"] == POD_CLAIM);
    lab.create(
        &object("v1", "ResourceQuota", "gpus")
            .with(json!({"spec": {"hard": {"requests.nvidia.com/gpu": "1"}}})),
    );
    lab.wait("the quota counts", || lab.get("ResourceQuota", "gpus").unwrap()["status"]["used"].is_object());
    lab.until("the quota refuses", || {
        lab.try_create(&pod("over", &indexed(2, 4)), true).err().filter(|it| it.contains("exceeded"))
    });
    assert!(lab.try_create(&pod("over", &indexed(2, 4)), false).is_err());
    // Once a later Pod has its domain, the allocator has seen all that came before.
    lab.create(&pod("within", &indexed(3, 1)));
    lab.running("within", 1);
    assert_eq!(lab.list("ComputeDomain").iter().map(Json::name).collect::<Vec<_>>(), ["nvlink-3"]);
}

#[test]
fn certificates_are_replaced_and_a_lost_ca_bundle_is_restored_without_a_restart() {
    let lab = Lab::enter();
    let leaf = || lab.in_system("get secret cliquet-webhook -o jsonpath={.data.tls\\.crt}");
    let (old, pods) = (leaf(), lab.in_system("get pods -o name"));
    lab.in_system(r#"patch secret cliquet-webhook -p {"data":{"tls.crt":null,"ca.key":null}}"#);
    lab.wait("there is a new certificate", || ![old.as_str(), ""].contains(&leaf().as_str()));
    lab.in_system(r#"patch mutatingwebhookconfiguration cliquet-webhook --type json -p [{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]"#);
    lab.wait("the bundle is back", || lab.get("MutatingWebhookConfiguration", "cliquet-webhook").unwrap()["webhooks"][0]["clientConfig"]["caBundle"].is_string());
    await_admissions(&lab);
    assert_eq!(lab.in_system("get pods -o name"), pods);
}
