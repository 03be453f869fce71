//! The decision about a Pod.

use cliquet_admission::Policy;
use cliquet_admission::hand_written::hold;
use cliquet_admission::mutate::{Mutation, mutate, prefer};
use cliquet_api::driver::Driver;
use cliquet_api::names::{GATE, POD_CLAIM, annotation, label};
use cliquet_api::skim::{OfPod, Skimmed};
use json_patch::PatchOperation;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};

fn container(name: &str, resources: Value) -> Value {
    json!({"name": name, "resources": resources})
}

fn gpus(resource: &str, count: &str) -> Value {
    json!({"limits": {resource: count}})
}

fn pod(patch: Value) -> Value {
    let metadata = json!({"generateName": "decode-", "annotations": {annotation::INDEX: "1"}});
    let mut pod = json!({"metadata": metadata, "spec": {"containers": [container("engine", gpus("nvidia.com/gpu", "1"))]}});
    json_patch::merge(&mut pod, &patch);
    pod
}

fn admit(pod: &Value, request: &str) -> (Value, Mutation) {
    let policy = Policy::default();
    let [mutation, of_whole] = [Skimmed::<OfPod>::deserialize(pod).unwrap().0, pod.clone()]
        .map(|pod| mutate(&Deserialize::deserialize(&pod).unwrap(), pod, None, request, &policy).unwrap());
    assert_eq!((&mutation.patch, &mutation.warnings), (&of_whole.patch, &of_whole.warnings));
    let mut patched = pod.clone();
    json_patch::patch(&mut patched, &mutation.patch).unwrap();
    (patched, mutation)
}

fn with_channel(pod: &Value) -> Vec<&str> {
    let containers = ["initContainers", "containers"]
        .into_iter()
        .filter_map(|list| pod["spec"][list].as_array())
        .flatten();
    let claims = containers.flat_map(|it| {
        it["resources"]["claims"].as_array().into_iter().flatten().map(move |claim| (it, claim))
    });
    claims.filter(|(_, claim)| claim["name"] == POD_CLAIM).filter_map(|(it, _)| it["name"].as_str()).collect()
}

/// Whether `whole` holds all of `part`, with list items in their old places.
fn holds(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, value)| holds(&whole[key], value)),
        Value::Array(items) => items.iter().enumerate().all(|(position, item)| holds(&whole[position], item)),
        _ => part.is_null() || whole == part,
    }
}

#[test]
fn only_containers_that_may_use_a_gpu_get_the_channel() {
    let init = [container("fetch", json!({})), container("preflight", gpus("nvidia.com/mig-1g.10gb", "1"))];
    let containers = [
        container("zero", gpus("nvidia.com/gpu", "0m")),
        container("shared", json!({"requests": {"nvidia.com/gpu.shared": "1000m"}})),
        container("nic", gpus("nvidia.com/rdma", "1")),
        container("dra", json!({"claims": [{"name": "gpus", "request": "first"}]})),
    ];
    let mut input = pod(json!({"spec": {"initContainers": init, "containers": containers}}));
    assert_eq!(with_channel(&admit(&input, "a").0), ["preflight", "shared", "dra"]);
    input["metadata"]["annotations"][annotation::CONTAINERS] = json!("nic, fetch");
    assert_eq!(with_channel(&admit(&input, "a").0), ["fetch", "nic"]);
}

#[test]
fn a_pod_with_no_such_container_is_admitted_unchanged_with_a_warning() {
    let (_, mutation) = admit(&pod(json!({"spec": {"containers": [{"name": "launcher"}]}})), "a");
    assert!(mutation.patch.is_empty() && mutation.warnings[0].contains(annotation::CONTAINERS));
}

#[test]
fn invented_fields_at_every_level_survive() {
    fn invent(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(invent),
            Value::Object(fields) => {
                let is_free_form = |key: &str| ["annotations", "limits"].contains(&key);
                fields.iter_mut().filter(|(key, _)| !is_free_form(key)).for_each(|(_, value)| invent(value));
                fields.insert("fromTheFuture".to_owned(), json!({"a/b~": [1, null]}));
            }
            _ => {}
        }
    }
    let sidecar = json!({"name": "proxy", "restartPolicy": "Always"});
    let claims = [json!({"name": "nic", "resourceClaimName": "nic"})];
    let mut input = pod(
        json!({"spec": {"initContainers": [sidecar], "resourceClaims": claims, "schedulingGates": [{"name": "g"}]}}),
    );
    invent(&mut input);
    let (output, mutation) = admit(&input, "a");
    assert!(holds(&output, &input) && with_channel(&output) == ["engine"]);
    assert!(mutation.patch.iter().all(|operation| matches!(operation, PatchOperation::Add(_))));
}

#[test]
fn a_gpu_container_added_by_a_later_webhook_gets_the_claim_once() {
    let (mut first, _) = admit(&pod(json!({})), "a");
    first["spec"]["containers"].as_array_mut().unwrap().push(container("late", gpus("nvidia.com/gpu", "1")));
    let (second, mutation) = admit(&first, "b");
    assert_eq!((with_channel(&second), mutation.patch.len()), (vec!["engine", "late"], 1));
}

#[test]
fn the_claim_follows_what_later_webhooks_make_of_the_pod() {
    let (first, _) = admit(&pod(json!({})), "a");
    for (change, is_gated, has_affinity) in [
        (json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}}), true, false),
        (json!({"metadata": {"labels": {"kueue.x-k8s.io/pod-group-name": "g"}}}), true, false),
        (json!({"metadata": {"annotations": {"kueue.x-k8s.io/pod-group-name": "g"}}}), true, false),
        (json!({"spec": {"schedulerName": "volcano"}}), false, true),
    ] {
        let mut changed = first.clone();
        json_patch::merge(&mut changed, &change);
        let spec = admit(&changed, "b").0["spec"].take();
        assert_eq!(
            spec["resourceClaims"],
            json!([{"name": POD_CLAIM, "resourceClaimTemplateName": "nvlink-1"}])
        );
        assert_eq!(
            (spec["schedulingGates"][0]["name"] == GATE, spec["affinity"].is_object()),
            (is_gated, has_affinity)
        );
    }
}

#[test]
fn topology_spread_and_affinity_by_zone_do_not_hand_a_pod_to_the_scheduler() {
    let spread = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"});
    let term = json!({"topologyKey": "zone", "namespaceSelector": {}});
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let spec = json!({"topologySpreadConstraints": [spread], "affinity": affinity});
    let (output, mutation) = admit(&pod(json!({"spec": spec})), "a");
    assert!(output["spec"]["schedulingGates"].is_array() && mutation.warnings.is_empty());
}

fn any_pod() -> impl Strategy<Value = Value> {
    let patches = [
        json!({"metadata": {"name": "Ünï.code/".repeat(40)}}),
        json!({"metadata": {"labels": {label::DOMAIN: "forged", "kueue.x-k8s.io/managed": "true"}}}),
        json!({"metadata": {"annotations": {annotation::SCOPE: "replica", annotation::NODE: "n", annotation::WAKE_UP: "w"}}}),
        json!({"metadata": {"annotations": {annotation::PLACEMENT: "scheduler"}}}),
        json!({"spec": {"nodeName": "n"}}),
        json!({"spec": {"schedulerName": "kai-scheduler", "schedulingGates": [{"name": "grove.io/podgang"}]}}),
        json!({"spec": {"resourceClaims": [], "schedulingGates": [], "affinity": {}}}),
        json!({"spec": {"resourceClaims": [{"name": POD_CLAIM, "resourceClaimName": "anothers"}]}}),
        json!({"spec": {"initContainers": [container("init", json!({"claims": [{"name": "gpus"}]}))]}}),
    ];
    proptest::sample::subsequence(patches.to_vec(), 0..=patches.len()).prop_map(|patches| {
        let mut pod = pod(json!({}));
        patches.iter().for_each(|patch| json_patch::merge(&mut pod, patch));
        pod
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn invariant_1_a_pod_without_the_index_gets_no_claim_and_no_gate(mut input in any_pod()) {
        input["metadata"]["annotations"].as_object_mut().unwrap().remove(annotation::INDEX);
        prop_assert!(admit(&input, "a").1.patch.is_empty());
        let preference = json!(prefer(&Deserialize::deserialize(&input).unwrap(), input.clone()).patch).to_string();
        prop_assert!(preference.contains("weight") && !preference.contains(POD_CLAIM) && !preference.contains(GATE));
    }

    #[test]
    fn a_second_call_changes_nothing_and_another_request_gets_another_claim(input in any_pod()) {
        let (output, _) = admit(&input, "a");
        prop_assert_eq!(admit(&output, "b").1.patch, []);
        if let Some(name) = output["spec"]["resourceClaims"][0]["resourceClaimName"].as_str() {
            prop_assert!(name.len() <= 63 && name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-')));
            prop_assert_ne!(&admit(&input, "b").0["spec"]["resourceClaims"][0]["resourceClaimName"], name);
        }
    }
}

#[test]
fn a_pod_that_has_opted_in_gets_only_the_gate_and_only_if_it_can_be_placed() {
    let claims = json!([{"name": "imex", "resourceClaimTemplateName": "channel"}]);
    let by_hand = json!({"metadata": {"annotations": null}, "spec": {"resourceClaims": claims}});
    let held = |change: Value| {
        let mut asked = pod(by_hand.clone());
        json_patch::merge(&mut asked, &change);
        hold(&Deserialize::deserialize(&asked).unwrap(), asked, &Policy::default()).map(|it| json!(it.patch))
    };
    let gate = json!([{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": GATE}]}]);
    assert_eq!(held(json!({})).unwrap(), gate);
    for left_alone in [
        json!({"spec": {"resourceClaims": null}}),
        json!({"spec": {"nodeName": "a"}}),
        json!({"spec": {"schedulerName": "kai-scheduler"}}),
        json!({"metadata": {"annotations": {annotation::PLACEMENT: "scheduler"}}}),
    ] {
        assert_eq!(held(left_alone.clone()).unwrap(), json!([]), "{left_alone}");
    }
    let refusal =
        held(json!({"metadata": {"annotations": {annotation::RECOVERY: "pray"}}})).unwrap_err().to_string();
    assert!(refusal.contains(annotation::RECOVERY) && refusal.contains("pray"), "{refusal}");
}

#[test]
fn beside_nvidias_driver_a_pod_claims_from_a_template_and_is_told_what_that_driver_lacks() {
    let policy = Policy { driver: Driver::Nvidia, ..Policy::default() };
    let review = |pod: Value| mutate(&Deserialize::deserialize(&pod).unwrap(), pod, None, "a", &policy);
    let Mutation { patch, warnings, .. } = review(pod(json!({}))).unwrap();
    let patch = json!(patch).to_string();
    assert!(patch.contains("resourceClaimTemplateName") && patch.contains(GATE), "{patch}");
    assert!(warnings.concat().contains("takes a node of its own"), "{warnings:?}");
    for (change, cure) in [
        (json!({"spec": {"nodeName": "a"}}), "nodeSelector"),
        (json!({"metadata": {"annotations": {annotation::WAIT_FOR_PEERS: "true"}}}), "nodes.driver: cliquet"),
    ] {
        assert!(review(pod(change)).err().unwrap().to_string().contains(cure));
    }
}
