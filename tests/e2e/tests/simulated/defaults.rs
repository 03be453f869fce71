//! What must not happen with no setting changed, against Kubernetes' own controllers, scheduler and quota.

use crate::*;

/// A template of a priority above the default, for one rack.
fn urgent(lab: &Lab, rack: usize) -> Value {
    lab.create(&object("scheduling.k8s.io/v1", "PriorityClass", &lab.namespace).with(json!({"value": 1000})));
    let template = in_rack(rack, indexed(-1, 4)).with(json!({"spec": {"priorityClassName": lab.namespace}}));
    lab.wait("the class is known", || lab.try_create(&pod("probe", &template), true).is_ok());
    template
}

fn all_that_it_reads(lab: &Lab) -> String {
    json!([lab.list("Event"), lab.list("ComputeDomain"), lab.list("Pod")]).to_string()
}

#[test]
fn preemption_waits_for_quota_and_tells_only_the_administrator_who_was_on_the_other_side() {
    let (low, high) = (Lab::enter(), Lab::enter());
    low.create(&stateful_set("victim", 18, &in_rack(1, indexed(-7, 4))));
    let before = low.running("victim", 18);
    let gpus = |count: &str| json!({"spec": {"hard": {"requests.nvidia.com/gpu": count}}});
    high.create(&object("v1", "ResourceQuota", "gpus").with(gpus("4")));
    high.wait("the quota counts", || {
        high.get("ResourceQuota", "gpus").unwrap()["status"]["used"].is_object()
    });
    let template = urgent(&high, 1);

    high.create(&pod("lone", &template.clone().annotated(annotation::SIZE, 18)));
    high.told("Pod", "lone", "for its 17 missing Pods");
    high.delete("Pod", "lone");
    let ordered = json!({"spec": {"podManagementPolicy": "OrderedReady"}});
    high.create(&stateful_set("urgent", 2, &template).with(ordered));
    high.told("Pod", "urgent-0", "ResourceQuota gpus");
    let uids = |pods: &[Value]| Vec::from_iter(pods.iter().map(|pod| pod["metadata"]["uid"].clone()));
    assert_eq!(uids(&low.pods("victim")), uids(&before));

    high.patch("ResourceQuota", "gpus", gpus("8"));
    high.running("urgent", 2);
    low.wait("it is told", || all_that_it_reads(&low).contains("Preempted"));
    for (own, other, names) in [(&low, &high, ["urgent", "minus-1"]), (&high, &low, ["victim", "minus-7"])] {
        let explain = format!(
            "kubectl cliquet explain -n $NS sts/{}",
            if own.namespace == low.namespace { "victim" } else { "urgent" }
        );
        own.wait("the administrator is told", || own.shell(&explain).1.contains(&other.namespace));
        let told = all_that_it_reads(own) + &own.shell(&format!("{} {explain}", as_tenant(own))).1;
        assert!(names.iter().chain([&&*other.namespace]).all(|name| !told.contains(name)), "{told}");
    }
}

/// The start of a command that runs as someone who may view the namespace and nothing else.
fn as_tenant(lab: &Lab) -> String {
    let file = lab.state.join("tenant.conf").display().to_string();
    let (code, said) = lab.shell(&format!(
        "kubectl -n $NS create rolebinding tenant --clusterrole view --user tenant;
        kubectl config view --raw -o json | jq '.users[0].user.as = \"tenant\"' >{file}"
    ));
    assert_eq!(code, 0, "{said}");
    format!("KUBECONFIG={file}")
}

#[test]
fn a_job_that_allows_no_failure_survives_a_wrong_pin() {
    let (lab, far) = (Lab::enter(), "rack2-node1");
    let on_hosts = |names: &[&str]| json!([{"matchExpressions": [{"key": label::HOSTNAME, "operator": "In", "values": names}]}]);
    let class =
        json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    lab.create(&object("storage.k8s.io/v1", "StorageClass", &lab.namespace).with(class));
    let (shared, size) = (
        json!({"storageClassName": lab.namespace, "accessModes": ["ReadWriteOnce"]}),
        json!({"storage": "1Gi"}),
    );
    let local = json!({"capacity": size, "local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": on_hosts(&[far])}}});
    lab.create(
        &object("v1", "PersistentVolume", &lab.namespace)
            .with(json!({"spec": shared.clone().with(local.clone())})),
    );
    // The planner takes this one for a match, and the scheduler does not.
    let decoy = local.with(json!({"accessModes": ["ReadOnlyMany"], "nodeAffinity": {"required": {"nodeSelectorTerms": on_hosts(&["rack1-node1"])}}}));
    lab.create(
        &object("v1", "PersistentVolume", &format!("{}-decoy", lab.namespace))
            .with(json!({"spec": shared.clone().with(decoy)})),
    );
    let wanted = shared.with(json!({"resources": {"requests": size}}));
    lab.create(&object("v1", "PersistentVolumeClaim", "data").with(json!({"spec": wanted})));
    let volume =
        json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}});
    let template = indexed(0, 4).with(volume).with(node_affinity(on_hosts(&["rack1-node1", far])));
    lab.create(&job("j", 1, &template.annotated(EXIT, 0)).with(json!({"spec": {"backoffLimit": 0}})));
    let status = lab.until("the Job ends", || {
        Some(lab.get("Job", "j")?["status"].take()).filter(|it| !it["conditions"].items().is_empty())
    });
    assert!(status["failed"].is_null() && status["succeeded"] == 1, "{status}");
    assert!(lab.list("Event").iter().any(|event| event["reason"] == "Replaced"));
}

#[test]
fn a_group_that_spreads_over_hosts_is_placed_whole_and_a_rule_that_cannot_be_planned_is_refused() {
    let lab = Lab::enter();
    (1..=2).for_each(|rack| occupy(&lab, rack, 3..=18));
    let own = json!({"matchLabels": {"app": "g"}});
    let rule = json!({"maxSkew": 1, "topologyKey": label::HOSTNAME, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own});
    lab.create(&stateful_set(
        "g",
        3,
        &indexed(0, 1).with(json!({"spec": {"topologySpreadConstraints": [rule]}})),
    ));
    lab.told("Pod", "g-2", "needs 3 nodes");
    assert!(lab.pods("g-").iter().all(is_gated));
    lab.delete("Pod", "filler-rack2-node9");
    let pods = lab.running("g-", 3);
    assert_eq!((racks_of(&pods), nodes_of(&pods).len()), (vec![2], 3));

    let mut template = indexed(1, 1).with(pod_affinity("podAffinity", label::HOSTNAME, own));
    template["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0]["namespaceSelector"] =
        json!({"matchLabels": {"team": "a"}});
    for make in [|it: &Value| pod("p", it), |it: &Value| deployment("d", 1, it)] {
        let refusal = lab.try_create(&make(&template), true).unwrap_err();
        assert!(
            refusal.contains("namespaceSelector") && refusal.contains(annotation::PLACEMENT),
            "{refusal}"
        );
        lab.try_create(&make(&template.clone().annotated(annotation::PLACEMENT, "scheduler")), true).unwrap();
    }
}

#[test]
fn wait_waits_for_the_pods_that_an_ordered_stateful_set_has_yet_to_make() {
    let lab = Lab::enter();
    // Its second Pod comes only once the first has been ready for an hour.
    let ordered = json!({"spec": {"podManagementPolicy": "OrderedReady", "minReadySeconds": 3600}});
    lab.create(&stateful_set("g", 2, &indexed(0, 4)).with(ordered));
    lab.running("g", 1);
    lab.unmet("nvlink-0", "PeersConnected", "1 of its 2 Pods");
    let wait = |subject: &str, time: &str| {
        lab.shell(&format!("kubectl cliquet wait {subject} -n $NS --timeout {time}"))
    };
    for subject in ["pod/g-0", "sts/g", "cd/nvlink-0"] {
        lab.wait("it says what is missing", || {
            let (code, said) = wait(subject, "0s");
            assert_eq!(code, 1, "{said}");
            said.contains("1 of its 2 Pods")
        });
    }
    lab.patch("StatefulSet", "g", json!({"spec": {"minReadySeconds": 0}}));
    let (code, said) = wait("sts/g", "1m");
    assert!(code == 0 && said.contains("2 of 2 Pods"), "{said}");
}

#[test]
fn a_misplaced_index_is_refused_when_it_is_added_and_audit_finds_those_that_exist() {
    let (lab, near) = (Lab::enter(), "dra.nvcf.nvidia.com/required-nvlink-domain-index");
    let as_label = || plain(4).with(json!({"metadata": {"labels": {annotation::INDEX: "0"}}}));
    let misplaced = deployment("d", 1, &plain(4)).annotated(annotation::INDEX, 0);
    for (object, cure) in [
        (misplaced.clone(), "it belongs in spec.template.metadata.annotations"),
        (pod("p", &as_label()), "it belongs in metadata.annotations"),
        (job("j", 1, &as_label()), "it belongs in spec.template.metadata.annotations"),
        (pod("p", &plain(4).annotated(near, 0)), annotation::INDEX),
        (
            stateful_set("s", 1, &plain(4).annotated("dra.nvcf.nvidia.io/required-nvlink-domain-idex", 0)),
            annotation::INDEX,
        ),
        (deployment("d", 1, &indexed(0, 4)).annotated(annotation::SIZE, 2), "it belongs in spec.template"),
    ] {
        let refusal = lab.try_create(&object, true).unwrap_err();
        assert!(refusal.contains(cure), "{refusal}");
    }
    lab.try_create(&deployment("d", 1, &indexed(0, 4)).annotated(annotation::INDEX, 0), true).unwrap();

    // These two were admitted before the check was there.
    let select = |selector: Value| {
        let patch = json!([{"op": "replace", "path": "/webhooks/2/namespaceSelector", "value": selector}]);
        lab.in_system(&format!("patch mutatingwebhookconfiguration cliquet-webhook --type json -p {patch}"));
    };
    select(json!({"matchLabels": {"never": "true"}}));
    lab.until("the check is left out", || lab.try_create(&misplaced, false).ok());
    lab.create(&deployment("e", 1, &plain(4).annotated(near, 0)));
    select(json!({}));
    lab.wait("the check is back", || lab.try_create(&pod("p", &as_label()), true).is_err());
    let (code, said) = lab.shell("kubectl cliquet audit -n $NS");
    assert!(code == 1 && said.contains(r#"Deployment "d""#) && said.contains(near), "{said}");
    // A Deployment copies its annotations to each new ReplicaSet, and its template's to each Pod.
    for name in ["d", "e"] {
        lab.patch(
            "Deployment",
            name,
            json!({"spec": {"replicas": 2, "template": {"metadata": {"labels": {"round": "2"}}}}}),
        );
        assert_eq!(lab.shell(&format!("kubectl -n $NS rollout status deployment {name} --timeout 1m")).0, 0);
    }
    lab.patch("Deployment", "e", json!({"spec": {"template": {"metadata": {"annotations": {near: "1"}}}}}));
    let (code, said) = lab.shell(&format!("kubectl -n $NS annotate deployment e {}=0", annotation::INDEX));
    assert!(code == 1 && said.contains("it belongs in"), "{said}");
}

#[test]
fn a_group_that_the_scheduler_places_keeps_to_one_rack_though_a_label_lies() {
    let (lab, liar) = (Lab::enter(), "rack2-node7");
    let mislabel = || lab.patch("Node", liar, json!({"metadata": {"labels": {label::CLIQUE: clique_id(1)}}}));
    let is_true =
        move |lab: &Lab| lab.get("Node", liar).unwrap()["metadata"]["labels"][label::CLIQUE] == clique_id(2);
    lab.defer(move |lab| {
        lab.patch("Node", liar, json!({"metadata": {"labels": {label::CLIQUE: null}}}));
        lab.wait("the label is true again", || is_true(lab));
    });
    mislabel();
    lab.wait("it is corrected", || is_true(&lab));
    // Its other writer insists.
    mislabel();
    lab.told("Node", liar, "puts it back");
    let template = indexed(0, 4).annotated(annotation::PLACEMENT, "scheduler");
    let at = |node: &str| template.clone().with(json!({"spec": {"nodeSelector": {label::HOSTNAME: node}}}));
    lab.create(&pod("first", &at("rack1-node1")));
    lab.running("first", 1);
    lab.create(&pod("second", &at(liar)));
    lab.told("Pod", "second", &format!("is in clique {}", clique_id(2)));
    assert!(lab.pods("second")[0]["status"]["phase"] == "Pending" && !lab.held().contains(liar));
}
