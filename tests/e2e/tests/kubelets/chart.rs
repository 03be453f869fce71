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
