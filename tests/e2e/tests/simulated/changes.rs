//! Groups that change after they were placed.

use crate::*;

#[test]
fn eight_small_pods_share_two_nodes_and_losing_one_disturbs_no_other() {
    let lab = Lab::enter();
    lab.create(&deployment("small", 8, &indexed(0, 1)));
    let pods = lab.running("small", 8);
    let (nodes, node) = (nodes_of(&pods), node_of(&pods[0]));
    let runs = lab.imex_runs(node);
    lab.delete("Pod", pods[0].name());
    lab.wait("it is gone", || lab.get("Pod", pods[0].name()).is_none());
    let after = lab.running("small", 8);
    assert!(nodes.len() == 2 && nodes_of(&after) == nodes && pods[1..].iter().all(|pod| after.contains(pod)));
    let channels = std::fs::read_dir(lab.state.join(format!("roots/{node}/cdi"))).unwrap().count();
    assert_eq!((channels, lab.imex_runs(node)), (4, runs));
}

#[test]
fn a_second_domain_aimed_at_the_same_node_waits_with_a_reason() {
    let lab = Lab::enter();
    lab.create(&deployment("first", 1, &aimed(0)));
    lab.running("first", 1);
    lab.create(&stateful_set("second", 1, &aimed(1)));
    lab.told("Pod", "second-0", "1 in use");
    assert!(is_gated(&lab.pods("second")[0]));
    lab.delete("Deployment", "first");
    lab.running("second", 1);
}

#[test]
fn the_pin_narrows_every_term_and_adds_none() {
    let lab = Lab::enter();
    let by_label = json!({"key": label::HOSTNAME, "operator": "In", "values": ["rack2-node3", "rack2-node4", "rack2-node5"]});
    let by_field = json!({"key": "metadata.name", "operator": "In", "values": ["rack2-node7"]});
    let terms = json!([{"matchExpressions": [by_label]}, {"matchFields": [by_field]}]);
    lab.create(&stateful_set("shard", 4, &indexed(0, 4).with(node_affinity(terms))));
    let pods = lab.running("shard", 4);
    assert_eq!(nodes_of(&pods), [3, 4, 5, 7].map(|number| node_name(2, number)).into());
    for pod in pods {
        let pin = cliquet_api::claims::node_pin(node_of(&pod));
        let narrowed =
            json!([{"matchExpressions": [by_label], "matchFields": [pin]}, {"matchFields": [by_field, pin]}]);
        assert_eq!(pod["spec"]["affinity"], node_affinity(narrowed)["spec"]["affinity"]);
    }
}

#[test]
fn a_group_scales_up_within_its_clique_and_gives_nodes_back_when_it_scales_down() {
    let lab = Lab::enter();
    lab.create(&group("g", 2));
    let first = lab.running("g", 2);
    lab.patch("StatefulSet", "g", json!({"spec": {"replicas": 6}}));
    assert_eq!(racks_of(&lab.running("g", 6)), racks_of(&first));
    lab.ready_domain(domain_of(&first[0]), 6);
    lab.patch("StatefulSet", "g", json!({"spec": {"replicas": 1}}));
    lab.wait("one node is held", || lab.held() == nodes_of(&first[..1]));
}

fn roll(lab: &Lab, kind: &str, name: &str) {
    lab.patch(kind, name, json!({"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}}));
    lab.try_run("kubectl", &["-n", &lab.namespace, "rollout", "status", kind, name, "--timeout=2m"]).unwrap();
}

#[test]
fn a_rolling_update_without_surge_keeps_every_node_and_its_imex() {
    let no_surge = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}});
    for workload in [stateful_set("g", 3, &indexed(0, 4)), deployment("g", 3, &indexed(0, 4)).with(no_surge)]
    {
        let lab = Lab::enter();
        lab.create(&workload);
        let nodes = nodes_of(&lab.running("g", 3));
        let runs = || nodes.iter().map(|node| lab.imex_runs(node)).collect::<Vec<_>>();
        let before = runs();
        roll(&lab, workload["kind"].text(), "g");
        assert_eq!((nodes_of(&lab.running("g", 3)), runs()), (nodes.clone(), before), "{}", workload["kind"]);
    }
}

#[test]
fn a_rolling_update_with_surge_borrows_a_spare_in_the_same_clique() {
    let lab = Lab::enter();
    occupy(&lab, 1, 5..=18);
    let surge = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}});
    lab.create(&deployment("g", 3, &indexed(0, 4)).with(surge));
    lab.running("g", 3);
    roll(&lab, "Deployment", "g");
    let pods = lab.running("g", 3);
    assert_eq!(racks_of(&pods), [1]);
    lab.wait("the spare is given back", || lab.held() == nodes_of(&pods));
}

#[test]
fn a_jobs_retry_goes_back_to_its_node_and_its_completion_frees_all() {
    let lab = Lab::enter();
    lab.create(&job("train", 3, &indexed(0, 4)));
    let pods = lab.running("train", 3);
    let (node, exit) = (node_of(&pods[1]), |pod: &Value, code| {
        lab.patch("Pod", pod.name(), json!({}).annotated(EXIT, code))
    });
    let runs = lab.imex_runs(node);
    exit(&pods[1], 1);
    lab.wait("it has failed", || lab.get("Job", "train").unwrap()["status"]["failed"] == 1);
    let retried = lab.running("train", 3);
    assert_eq!((node_of(&retried[1]), lab.imex_runs(node)), (node, runs));

    exit(&retried[0], 0);
    lab.wait("its node is given back", || lab.held() == nodes_of(&retried[1..]));
    retried[1..].iter().for_each(|pod| exit(pod, 0));
    lab.wait("all are given back", || lab.held().is_empty());
}

#[test]
fn when_a_node_fails_the_replacement_joins_from_a_spare_in_the_same_clique() {
    let lab = Lab::enter();
    lab.create(&stateful_set("g", 3, &indexed(0, 4)));
    let pods = lab.running("g", 3);
    let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    let runs = lab.imex_runs(node_of(&pods[0]));
    lab.patch_node(node_of(&pods[2]), ready("False"), ready("True"));
    let replacement = lab.replace("g-2");
    assert!(!nodes_of(&pods).contains(node_of(&replacement)) && racks_of(&[replacement]) == racks_of(&pods));
    lab.ready_domain("nvlink-0", 3);
    assert_eq!(lab.imex_runs(node_of(&pods[0])), runs);
}

#[test]
fn a_pod_whose_gpus_are_taken_between_ungate_and_bind_is_replaced() {
    let lab = Lab::enter();
    // Its scheduler starts only after the theft, which holds the gap open.
    let late = indexed(0, 4)
        .annotated(annotation::PLACEMENT, "allocator")
        .with(json!({"spec": {"schedulerName": "late"}}));
    lab.create(&stateful_set("g", 2, &late));
    let pinned = lab.until("it is released", || lab.get("Pod", "g-1").filter(|pod| !is_gated(pod)));
    let stolen = pinned["metadata"]["annotations"][annotation::NODE].text();
    lab.create(&pod("thief", &plain(4)).with(json!({"spec": {"nodeName": stolen}})));
    start_scheduler(&lab, "late");
    let pods = lab.running("g", 2);
    assert!(!nodes_of(&pods).contains(stolen) && racks_of(&pods) == [rack_of(stolen)]);
    assert!(lab.list("Event").iter().any(|event| event["reason"] == "Replaced"));
}
