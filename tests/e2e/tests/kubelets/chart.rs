//! What the chart lets an operator add.

use crate::*;

#[test]
fn every_component_takes_the_usual_additions_as_text_and_keeps_what_it_needs() {
    let lab = Lab::enter();
    let (text, digest) = ("a: {b}\n# c", format!("sha256:{}", "ab".repeat(32)));
    let additions = json!({
        "labels": {"team": "gpu"},
        "annotations": {"note": text},
        "podLabels": {"team": "gpu", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"note": text},
        "podSecurityContext": {"fsGroup": 7},
        "securityContext": {"runAsGroup": 7, "readOnlyRootFilesystem": false},
        "priorityClassName": "mine",
        "extraEnv": [{"name": "NOTE", "value": text}],
        "extraVolumes": [{"name": "mine", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "mine", "mountPath": "/mine"}],
    });
    let components = ["webhook", "allocator", "plugin", "daemon"];
    let values = Value::from_iter(components.map(|name| (name, additions.clone())));
    let file = lab.file_of(&[values.with(json!({"image": {"digest": digest}}))]);
    for helm in ["helm", "helm3"] {
        let (code, said) = lab.shell(&format!(
            "{helm} template cliquet charts/cliquet -n $NS --no-hooks --kube-version 1.34.0 -f {file} |
                kubectl apply --server-side --force-conflicts --dry-run=server -o json -f - 2>&1"
        ));
        assert_eq!(code, 0, "{said}");
        let objects: Value = serde_json::from_str(&said).unwrap();
        for name in components.map(|name| format!("cliquet-{name}")) {
            let is_it = |it: &&Value| it.name() == name && it["spec"]["template"].is_object();
            let set = objects["items"].items().iter().find(is_it).unwrap();
            let (metadata, pod) = (&set["spec"]["template"]["metadata"], &set["spec"]["template"]["spec"]);
            let (container, has) =
                (&pod["containers"][0], |list: &Value, of: &str| list.items().contains(&additions[of][0]));
            for metadata in [&set["metadata"], metadata] {
                assert!(
                    metadata["labels"]["team"] == "gpu" && metadata["annotations"]["note"] == text,
                    "{set}"
                );
                assert_eq!(metadata["labels"]["app.kubernetes.io/name"], "cliquet");
            }
            assert!(
                has(&container["env"], "extraEnv") && has(&container["volumeMounts"], "extraVolumeMounts"),
                "{set}"
            );
            assert!(
                has(&pod["volumes"], "extraVolumes") && container["image"].text().ends_with(&digest),
                "{set}"
            );
            let context = &container["securityContext"];
            assert!(context["runAsGroup"] == 7 && context["readOnlyRootFilesystem"] == false, "{context}");
            assert!(context["privileged"] == true || context["runAsNonRoot"] == true, "{context}");
            assert!(pod["securityContext"]["fsGroup"] == 7 && pod["priorityClassName"] == "mine", "{set}");
            let is_kept = set["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep";
            assert_eq!(is_kept, name == "cliquet-daemon");
        }
    }
}

#[test]
fn a_described_kind_is_checked_at_install_and_then_sized_split_and_explained() {
    let lab = Lab::enter();
    let mut definition = open_kind("example.com", "v1", "Run", "runs");
    let fields = json!({"nodes": {"type": "integer"}, "pod": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    lab.create(&definition);
    let role = |size: &str| json!({"roles": [{"template": "spec.pod", "size": size, "firstOrdinal": 1}]});
    let labels = json!({"name": "example.com/run", "ordinal": "example.com/rank"});
    let kind =
        json!({"group": "example.com", "version": "v1", "kind": "Run", "plural": "runs", "labels": labels});
    let upgrade = |change: Value, flags: &str| {
        let values = json!({"workloadKinds": [kind.clone().with(role("spec.nodes")).with(change)]});
        lab.helm(&format!(
            "upgrade cliquet charts/cliquet --reuse-values -f {} {flags}",
            lab.file_of(&[values])
        ))
    };
    for (change, complaint) in [
        (role("spec.node"), r#"roles[0].size is "spec.node""#),
        (role("spec.pod"), "object and not integer"),
        (role("nodes"), "workloadKinds"),
        (json!({"version": "v2"}), r#"version is "v2""#),
        (json!({"replicas": "spec.nodes"}), "labels.replica"),
        (json!({"group": "ray.io", "kind": "RayCluster"}), "known already"),
    ] {
        let said = upgrade(change, "--dry-run=server").unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }

    lab.rest_afterwards();
    lab.defer(|lab| drop(lab.helm("rollback cliquet --wait").unwrap()));
    upgrade(json!({}), "--wait").unwrap();
    lab.wait("the old Pods have gone", || lab.is_at_rest());
    let template = indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 2);
    lab.create(&object("example.com/v1", "Run", "r").with(json!({"spec": {"nodes": 4, "pod": template}})));
    for rank in ["1", "2", "3", "4"] {
        let labels = json!({"example.com/run": "r", "example.com/rank": rank});
        lab.create(&pod(&format!("r-{rank}"), &template).with(json!({"metadata": {"labels": labels}})));
    }
    let groups = lab.groups(4);
    let names = groups.values().map(|pods| Vec::from_iter(pods.iter().map(Json::name)));
    assert_eq!(Vec::from_iter(names), [["r-1", "r-2"], ["r-3", "r-4"]]);
    assert_eq!(lab.shell("kubectl cliquet wait run/r -n $NS").0, 0);
}
