//! Other schedulers, Kueue, and Pods without the index.

use crate::*;

#[test]
fn another_schedulers_gangs_land_in_one_clique_and_leave_nothing_behind() {
    let lab = Lab::enter();
    start_scheduler(&lab, "kai-scheduler");
    for _ in 0..3 {
        lab.create(&with_spec(
            stateful_set("gang", 16, &indexed(0, 4)),
            json!({"schedulerName": "kai-scheduler"}),
        ));
        let pods = lab.running("gang", 16);
        assert!(
            racks_of(&pods).len() == 1
                && pods.iter().all(|pod| pod["metadata"]["annotations"][annotation::NODE].is_null())
        );
        lab.ready_domain("nvlink-0", 16);
        lab.clear();
        lab.wait("no claim remains", || lab.list("ResourceClaim").is_empty());
    }
    assert!(lab.list("Node").iter().all(|node| node["spec"]["taints"].items().is_empty()));
}

#[test]
fn a_grove_pod_under_kai_keeps_its_gate_and_its_scheduler_and_is_held_to_one_clique() {
    let lab = Lab::enter();
    let theirs = json!({"schedulerName": "kai-scheduler", "schedulingGates": [{"name": "grove.io/podgang"}]});
    let admitted =
        lab.try_create(&pods_of(&example("grove")[0]).remove(0).with(json!({"spec": theirs})), true).unwrap();
    let spec = &admitted["spec"];
    assert!(["schedulerName", "schedulingGates"].iter().all(|field| spec[field] == theirs[field]));
    let together = pod_affinity(
        "podAffinity",
        label::CLIQUE,
        json!({"matchLabels": {label::DOMAIN: domain_of(&admitted)}}),
    );
    assert_eq!(spec["affinity"], together["spec"]["affinity"]);
}

#[test]
fn nothing_is_held_behind_kueues_gates_and_its_choice_of_rack_is_kept() {
    let lab = Lab::enter();
    // Left to itself, the allocator would take the tighter first rack.
    occupy(&lab, 1, 7..=18);
    let labels = json!({"kueue.x-k8s.io/managed": "true", "kueue.x-k8s.io/pod-group-name": "eval"});
    let gates = json!([{"name": "kueue.x-k8s.io/admission"}, {"name": "kueue.x-k8s.io/topology"}]);
    let template = indexed(7, 4).annotated("kueue.x-k8s.io/pod-group-total-count", 6);
    let template = template.with(json!({"metadata": {"labels": labels}, "spec": {"schedulingGates": gates}}));
    let pods: Vec<_> = (0..6).map(|index| lab.create(&pod(&format!("eval-{index}"), &template))).collect();
    assert_eq!(pods[0]["spec"]["schedulingGates"].items().len(), 3);
    assert_eq!(
        pods[0]["spec"]["resourceClaims"],
        json!([{"name": POD_CLAIM, "resourceClaimTemplateName": "nvlink-7"}])
    );
    lab.wait("the claims are made", || lab.list("ResourceClaim").len() == 6);
    assert!(
        lab.held().is_empty()
            && lab.list("ResourceClaim").iter().all(|claim| claim["status"]["allocation"].is_null())
    );

    let chosen: Vec<_> = (11..17).map(|number| node_name(2, number)).collect();
    for (pod, node) in pods.iter().zip(&chosen) {
        let spec = json!({"nodeSelector": {label::HOSTNAME: node}, "schedulingGates": [{"name": cliquet_api::names::GATE}]});
        lab.patch("Pod", pod.name(), json!({"spec": spec}));
    }
    assert_eq!(lab.running("eval", 6).iter().map(node_of).collect::<Vec<_>>(), chosen);
    lab.ready_domain("nvlink-7", 6);
}

#[test]
fn a_domain_has_one_kind_of_placement() {
    let lab = Lab::enter();
    lab.create(&stateful_set("first", 1, &indexed(0, 4).annotated(annotation::PLACEMENT, "scheduler")));
    lab.running("first", 1);
    lab.create(&stateful_set("second", 1, &indexed(0, 4)));
    lab.told("Pod", "second-0", "one kind of placement");
}

#[test]
fn a_template_claim_is_kept_off_the_nodes_of_a_direct_domain() {
    let lab = Lab::enter();
    lab.create(&stateful_set("direct", 1, &aimed(0)));
    lab.running("direct", 1);
    lab.create(&stateful_set("templated", 1, &aimed(1).annotated(annotation::PLACEMENT, "scheduler")));
    lab.told("Pod", "templated-0", "cannot allocate all claims");
    lab.delete("StatefulSet", "direct");
    lab.running("templated", 1);
}

#[test]
fn invariant_1_a_namespace_that_prefers_one_clique_gives_no_claim_and_no_gate() {
    let lab = Lab::enter();
    lab.patch("Namespace", &lab.namespace, json!({"metadata": {"labels": {label::PREFER_CLIQUE: "true"}}}));
    let preference = |pod: &Value| {
        pod["spec"]["affinity"]["podAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0].clone()
    };
    lab.wait("the label counts", || {
        preference(&lab.try_create(&pod("probe", &plain(1)), true).unwrap())["weight"] == 100
    });
    assert!(preference(&lab.try_create(&pod("cpu", &plain(0)), true).unwrap()).is_null());
    lab.create(&stateful_set("soft", 6, &plain(4)));
    let pods = lab.running("soft", 6);
    assert!(racks_of(&pods).len() == 1 && pods.iter().all(|pod| pod["spec"]["resourceClaims"].is_null()));
}

#[test]
fn a_pod_whose_bind_was_refused_is_bound_at_a_later_try() {
    const API: &str = "admissionregistration.k8s.io/v1";
    let lab = Lab::enter();
    let name = lab.namespace.clone();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["bindings", "pods/binding"]});
    let check = json!({"expression": format!("request.namespace != '{name}'"), "message": "not yet"});
    lab.create(
        &object(API, "ValidatingAdmissionPolicy", &name)
            .with(json!({"spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}})),
    );
    lab.defer(|lab| lab.delete("ValidatingAdmissionPolicy", &lab.namespace));
    lab.create(
        &object(API, "ValidatingAdmissionPolicyBinding", &name)
            .with(json!({"spec": {"policyName": name, "validationActions": ["Deny"]}})),
    );
    let probe = object("v1", "Binding", "probe").with(json!({"target": {"name": "rack1-node1"}}));
    lab.wait("the policy counts", || lab.try_create(&probe, true).is_err_and(|it| it.contains("not yet")));

    let created = lab.create(&pod("refused", &indexed(0, 4)));
    lab.told("Pod", "refused", "not yet");
    lab.delete("ValidatingAdmissionPolicyBinding", &name);
    assert_eq!(lab.running("refused", 1)[0]["metadata"]["uid"], created["metadata"]["uid"]);
}

#[test]
fn invariant_13_writes_that_hang_in_one_namespace_hold_up_no_other() {
    let (lab, other) = (Lab::enter(), Lab::enter());
    let hanging = HangingWrites::start(&other);
    other.create(&pod("stuck", &indexed(0, 4).annotated(annotation::SIZE, 1)));
    let release = hanging.next_call();
    lab.create(&group("g", 4));
    lab.running("g-", 4);
    assert!(release.still_hangs(), "the group waited for the other namespace's write");

    other.create(&pod("large", &indexed(1, 4).annotated(annotation::SIZE, 19)));
    let event = hanging.next_call();
    lab.create(&group("large", 19));
    lab.told("Pod", "large-0", "the largest offers 18");
    assert!(event.still_hangs(), "the Event waited for the other namespace's");

    drop(hanging);
    other.running("stuck", 1);
}
