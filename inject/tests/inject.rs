//! What `inject` does to workloads.

use cliquet_admission::mutate::mutate;
use cliquet_api::names::{POD_CLAIM, annotation, label};
use cliquet_inject::{Error, Manifest, Output, inject, read};
use serde_json::{Value, json};

fn with(mut value: Value, patch: Value) -> Value {
    json_patch::merge(&mut value, &patch);
    value
}

fn template(index: Value) -> Value {
    let containers = json!([{"name": "proxy", "novel": 1}, {"name": "gpu", "resources": {"limits": {"nvidia.com/gpu": 4}}}]);
    with(
        json!({"spec": {"containers": containers}}),
        json!({"metadata": {"annotations": {annotation::INDEX: index}}}),
    )
}

fn workload(kind: &str, name: &str, template: Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": {"template": template}})
}

fn try_run(objects: &[Value]) -> Result<Output, Error> {
    inject(
        objects.iter().map(|object| Manifest { origin: "f:1".into(), object: object.clone() }).collect(),
        None,
    )
}

fn run(objects: &[Value]) -> Vec<Value> {
    let once = try_run(objects).unwrap().objects;
    assert_eq!(try_run(&once).unwrap().objects, once);
    once
}

fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
}

#[test]
fn each_index_of_each_namespace_gets_one_domain_ahead_of_its_first_workload() {
    let config =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config"}, "data": {"a": "1"}});
    let elsewhere =
        with(workload("Deployment", "d", template(json!("1"))), json!({"metadata": {"namespace": "other"}}));
    let input = [
        config,
        workload("Deployment", "plain", template(Value::Null)),
        workload("StatefulSet", "a", template(json!(" 01"))),
        workload("ReplicaSet", "b", template(json!(1))),
        workload("Deployment", "c", template(json!("-1"))),
        elsewhere,
    ];
    let output = run(&input);
    assert_eq!(
        names(&output),
        ["config", "plain", "nvlink-1", "a", "b", "nvlink-minus-1", "c", "nvlink-1", "d"]
    );
    assert_eq!((&output[..2], &output[7]["metadata"]["namespace"]), (&input[..2], &json!("other")));
    assert_eq!(output[2]["metadata"]["annotations"][annotation::INJECTED_FOR], "ReplicaSet,StatefulSet");
    let made = &output[4]["spec"]["template"];
    assert_eq!(
        made["metadata"],
        json!({"annotations": {annotation::INDEX: "1"}, "labels": {label::DOMAIN: "nvlink-1"}})
    );
    assert_eq!(
        made["spec"]["resourceClaims"],
        json!([{"name": POD_CLAIM, "resourceClaimTemplateName": "nvlink-1"}])
    );
    assert_eq!(made["spec"]["containers"][0], json!({"name": "proxy", "novel": 1}));
    assert_eq!(made["spec"]["containers"][1]["resources"]["claims"], json!([{"name": POD_CLAIM}]));
    assert!(try_run(&input).unwrap().warnings[0].contains("--namespace"));
}

#[test]
fn a_changed_index_moves_the_claim_and_a_removed_one_takes_the_domain_with_it() {
    let of = |index| workload("Deployment", "d", template(index));
    let edited = |index: Value| {
        let mut output = run(&[of(json!("5"))]);
        json_patch::merge(
            &mut output[1]["spec"]["template"]["metadata"]["annotations"],
            &json!({annotation::INDEX: index}),
        );
        run(&output)
    };
    assert_eq!(edited(json!("9")), run(&[of(json!("9"))]));
    assert_eq!(edited(Value::Null), [of(Value::Null)]);
}

#[test]
fn the_webhook_agrees_on_the_domain_and_under_scheduler_placement_has_nothing_to_add() {
    for scope in ["namespace", "workload", "replica"] {
        let annotations = json!({annotation::SCOPE: scope, annotation::PLACEMENT: "scheduler"});
        let set = workload(
            "StatefulSet",
            "s",
            with(template(json!("3")), json!({"metadata": {"annotations": annotations}})),
        );
        let output = run(&[set]);
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "s", "uid": "u", "controller": true});
        let pod = with(
            output[1]["spec"]["template"].clone(),
            json!({"metadata": {"name": "s-0", "ownerReferences": [owner]}}),
        );
        let policy = cliquet_admission::Policy { schedulers: Vec::new(), ..Default::default() };
        let mutation =
            mutate(&serde_json::from_value(pod.clone()).unwrap(), pod, None, "r", &policy).unwrap();
        assert_eq!(
            (mutation.domain.as_deref(), mutation.patch.len()),
            (Some(names(&output)[0]), 0),
            "{scope}"
        );
    }
}

#[test]
fn every_annotated_template_of_every_example_gets_its_claim() {
    let mut claims = Vec::new();
    for file in std::fs::read_dir("../examples/workloads").unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let lines = text
            .lines()
            .filter(|line| !line.contains(annotation::SCOPE) && !line.contains(annotation::SEGMENT_SIZE));
        let input: Vec<_> = read("f", lines.collect::<Vec<_>>().join("\n").as_bytes())
            .unwrap()
            .into_iter()
            .map(|it| it.object)
            .collect();
        let workloads = cliquet_api::workloads::Registry::default();
        if workloads.kind_of(&input[0]).is_some_and(|kind| kind.is_assembled()) {
            assert_eq!(run(&input), input);
            continue;
        }
        let (before, after) = (json!(input).to_string(), json!(run(&input)).to_string());
        claims.push(after.matches("resourceClaimTemplateName\":\"nvlink-").count());
        assert_eq!(claims.last(), Some(&before.matches(annotation::INDEX).count()), "{text}");
    }
    assert!(claims.len() > 10 && !claims.contains(&0));
}

#[test]
fn what_cannot_be_honoured_is_refused_with_its_object_field_and_value() {
    let annotated = |key: &str, value: &str| {
        with(template(json!("0")), json!({"metadata": {"annotations": {key: value}}}))
    };
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "w"},
        "spec": {"jobTemplate": {"spec": {"template": annotated(annotation::SCOPE, "workload")}}}});
    let domain = |name: &str| {
        json!({"apiVersion": "resource.nvidia.com/v1beta1", "kind": "ComputeDomain", "metadata": {"name": name},
        "spec": {"channel": {"resourceClaimTemplate": {"name": "mine"}}}})
    };
    let twice = with(
        template(json!("0")),
        json!({"spec": {"resourceClaims": [{"name": "a", "resourceClaimTemplateName": "mine"}]}}),
    );
    let set = |template| workload("StatefulSet", "w", template);
    for (objects, parts) in [
        (vec![set(template(json!("abc")))], ["StatefulSet \"w\"", annotation::INDEX, "\"abc\""]),
        (
            vec![set(template(json!(1.5)))],
            ["spec.template.metadata.annotations", annotation::INDEX, "\"1.5\""],
        ),
        (
            vec![set(annotated(annotation::SEGMENT_SIZE, "4"))],
            ["\"w\"", annotation::SEGMENT_SIZE, "only one domain"],
        ),
        (vec![set(annotated(annotation::CONTAINERS, "gpv"))], ["\"w\"", annotation::CONTAINERS, "gpv"]),
        (vec![cron], ["CronJob \"w\"", annotation::SCOPE, "no names yet"]),
        (
            vec![set(with(template(json!("0")), json!({"spec": {"resourceClaims": "x"}})))],
            ["\"w\"", "spec.template.spec.resourceClaims", "\"x\""],
        ),
        (vec![set(template(json!("0"))), domain("nvlink-0")], ["\"w\"", "nvlink-0", "hand-written"]),
        (vec![set(twice), domain("other")], ["\"w\"", "\"mine\"", "remove one"]),
    ] {
        let error = try_run(&objects).unwrap_err().to_string();
        assert!(error.starts_with("f:1: ") && parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn a_misplaced_index_is_refused_and_one_that_may_yet_work_is_passed_on_with_a_warning() {
    let misplaced = with(
        workload("Deployment", "d", template(Value::Null)),
        json!({"metadata": {"annotations": {annotation::INDEX: "0"}}}),
    );
    let no_gpu = workload(
        "Deployment",
        "d",
        with(template(json!("0")), json!({"spec": {"containers": [{"name": "a"}]}})),
    );
    let refusal = try_run(&[misplaced]).unwrap_err().to_string();
    assert!(refusal.contains("in metadata.annotations; it belongs in spec.template.metadata.annotations"));
    for (object, text) in [
        (no_gpu, "no container asks for a GPU"),
        (workload("Rollout", "r", template(json!("0"))), "only from the webhook"),
    ] {
        let output = try_run(std::slice::from_ref(&object)).unwrap();
        assert!(
            output.objects == [object] && output.warnings.len() == 1 && output.warnings[0].contains(text),
            "{output:?}"
        );
    }
}

#[test]
fn for_a_cluster_with_the_allocator_there_is_no_domain_and_what_no_template_can_say_passes() {
    let split =
        with(template(json!(1)), json!({"metadata": {"annotations": {annotation::SEGMENT_SIZE: "2"}}}));
    let bare =
        with(template(json!("2")), json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}}));
    let earlier = run(&[workload("StatefulSet", "plain", template(json!(0)))]);
    let queued = with(
        workload("StatefulSet", "queued", template(json!("3"))),
        json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}}),
    );
    let others = [workload("StatefulSet", "split", split), bare, queued];
    let manifests =
        earlier.iter().chain(&others).map(|it| Manifest { origin: "f:1".into(), object: it.clone() });
    let output = cliquet_inject::inject_without_domains(manifests.collect());
    assert_eq!(output.objects, [&earlier[1..], &others].concat());
    assert!(matches!(&output.warnings[..], [only] if only.contains("split")), "{:?}", output.warnings);
}
