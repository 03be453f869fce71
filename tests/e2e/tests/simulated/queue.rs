//! Whole groups, in order.

use crate::*;

#[test]
fn a_group_never_starts_in_a_rack_that_is_too_full() {
    let lab = Lab::enter();
    occupy(&lab, 1, 4..=18);
    occupy(&lab, 2, 6..=18);
    for attempt in 0..20 {
        let name = format!("try{attempt}");
        lab.create(&group(&name, 4));
        assert_eq!(racks_of(&lab.running(&format!("{name}-"), 4)), [2]);
        lab.delete("StatefulSet", &name);
    }
}

#[test]
fn with_three_free_in_each_rack_nothing_binds_and_one_event_keeps_count() {
    let lab = Lab::enter();
    occupy(&lab, 1, 5..=18);
    occupy(&lab, 2, 4..=18);
    lab.patch_node(
        "rack1-node4",
        json!({"spec": {"unschedulable": true}}),
        json!({"spec": {"unschedulable": false}}),
    );
    lab.create(&group("g", 4));
    let told = |rack, state| {
        format!("needs 4 nodes with 4 GPUs in one clique; the best, {}, has {state}", clique_id(rack))
    };
    lab.told("Pod", "g-3", &told(1, "3 (1 cordoned, 14 in use)"));
    assert!(lab.pods("g-").iter().all(is_gated) && lab.held().is_empty());

    occupy(&lab, 1, 3..=3);
    lab.told("Pod", "g-3", &told(2, "3 (15 in use)"));
    lab.told("ComputeDomain", domain_of(&lab.pods("g-")[0]), &told(2, "3 (15 in use)"));
    let ours = |event: &&Value| {
        event["source"]["component"] == "cliquet-allocator" && event["involvedObject"]["name"] == "g-3"
    };
    assert_eq!(lab.list("Event").iter().filter(ours).count(), 1);

    lab.delete("Pod", "filler-rack2-node9");
    assert_eq!(racks_of(&lab.running("g-", 4)), [2]);
    lab.told("Pod", "g-3", "released to node");
}

#[test]
fn two_of_three_replicas_run_whole_and_the_third_holds_nothing_until_there_is_room() {
    let lab = Lab::enter();
    occupy(&lab, 1, 9..=18);
    occupy(&lab, 2, 1..=18);
    let mut pods = declare(&lab, &example("leader-worker-set")[0]);
    pods.sort_by_key(|pod| pod.name().len());
    create_all(&lab, &pods);
    let running = lab.running("chat", 8);
    assert_eq!(running.iter().map(domain_of).collect::<BTreeSet<_>>().len(), 2);
    lab.told("Pod", lab.pods("chat").iter().find(|pod| is_gated(pod)).unwrap().name(), "needs 4 nodes");
    assert_eq!(lab.held(), nodes_of(&running));
    (9..=12).for_each(|number| lab.delete("Pod", &format!("filler-rack1-node{number}")));
    lab.running("chat", 12);
}

#[test]
fn racks_take_18_each_and_19_is_reported_as_too_large() {
    let lab = Lab::enter();
    lab.create(&stateful_set("large", 19, &indexed(2, 4)));
    let message = lab.told("Pod", "large-0", "19 nodes with 4 GPUs in one clique, but the largest offers 18");
    assert!(message.contains(annotation::SEGMENT_SIZE));
    (0..2).for_each(|index| drop(lab.create(&stateful_set(&format!("rack{index}"), 18, &indexed(index, 4)))));
    let cliques = [0, 1].map(|index| {
        assert_eq!(racks_of(&lab.running(&format!("rack{index}"), 18)).len(), 1);
        let nodes = lab.ready_domain(&format!("nvlink-{index}"), 18)["status"]["nodes"].clone();
        assert_eq!(
            nodes.items().iter().map(|node| node["index"].count()).collect::<BTreeSet<_>>(),
            (0..18).collect()
        );
        nodes[0]["cliqueID"].text().to_owned()
    });
    assert!(cliques[0] != cliques[1] && cliques.iter().all(|id| id.ends_with(".1")));
}

#[test]
fn a_group_of_high_priority_preempts_one_whole_group_once_its_budget_allows() {
    let lab = Lab::enter();
    lab.create(&object("scheduling.k8s.io/v1", "PriorityClass", "urgent").with(json!({"value": 1000})));
    for (name, pods) in [("whole", 18), ("most", 13), ("few", 5)] {
        lab.create(&group(name, pods));
        lab.running(name, pods);
    }
    let budget = json!({"spec": {"maxUnavailable": 0, "selector": {}}});
    lab.create(&object("policy/v1", "PodDisruptionBudget", "all").with(budget));
    lab.wait("the budget counts", || {
        lab.get("PodDisruptionBudget", "all").unwrap()["status"]["currentHealthy"] == 36
    });
    let before = lab.pods("");
    lab.create(&with_spec(group("urgent", 4), json!({"priorityClassName": "urgent"})));
    lab.told("Pod", "urgent-0", "preempting would break a PodDisruptionBudget");

    lab.patch("PodDisruptionBudget", "all", json!({"spec": {"maxUnavailable": 20}}));
    let urgent = lab.running("urgent", 4);
    let is_gone = |old: &&Value| {
        lab.get("Pod", old.name()).is_none_or(|now| now["metadata"]["uid"] != old["metadata"]["uid"])
    };
    lab.wait("the whole group is gone", || before.iter().filter(is_gone).count() >= 5);
    let victims: Vec<_> = before.iter().filter(is_gone).cloned().collect();
    assert!(
        victims.iter().all(|pod| pod.name().starts_with("few"))
            && nodes_of(&urgent).is_subset(&nodes_of(&victims))
    );
    lab.told("Pod", "few-0", "needs 5 nodes");
    assert!(lab.list("Event").iter().any(|event| event["reason"] == "Preempted"));
}
