//! Invariant 10: a Pod that waits because of us is told why, in numbers and names.

use cliquet_simulation::world::UNSCHEDULABLE;

use crate::*;

#[test]
fn invariant_10_a_waiting_group_is_told_what_it_needs_and_what_there_is() {
    let mut world = World::new(&[18, 2]);
    start(&mut world, group("busy", 14));
    world.patch(Kind::Node, "rack1-node9", json!({"spec": {"unschedulable": true}}));
    start(&mut world, group("g", 4));
    let told = |state: &str| {
        format!("NoRoom: needs 4 nodes with 4 GPUs in one clique; the best, {}, has {state}", clique_id(1))
    };
    assert_eq!(world.leader.why("g-0"), told("3 (1 cordoned, 14 in use)"));
    world.patch(
        Kind::Node,
        "rack1-node8",
        json!({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}}),
    );
    world.settle();
    assert_eq!(world.leader.why("g-3"), told("2 (1 cordoned, 14 in use, 1 tainted repair)"));
}

#[test]
fn a_group_larger_than_any_clique_is_told_at_once_about_segments() {
    for (pods, gpus, nodes) in [(19, 4, 19), (100, 1, 25)] {
        let mut world = World::new(&[18, 18]);
        let set = stateful_set("g", pods, &indexed(0, gpus).annotated(annotation::SCOPE, "workload"));
        world.create(pods_of(&set).remove(0));
        world.create(set);
        world.settle();
        let start = format!(
            "TooLarge: its {pods} Pods need {nodes} nodes with 4 GPUs in one clique, but the largest offers 18;"
        );
        assert!(world.leader.why("g-0").starts_with(&start), "{}", world.leader.why("g-0"));
        assert!(world.leader.why("g-0").contains(annotation::SEGMENT_SIZE));
    }
}

#[test]
fn each_reason_to_wait_is_named() {
    let volume = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "weights"}}]);
    let large = json!([{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "8"}}}]);
    for (spec, why) in [
        (json!({"nodeSelector": {"pool": "none"}}), "has 0 (2 outside its node selector or affinity)"),
        (json!({"containers": large}), "more nvidia.com/gpu than any node has"),
        (json!({"volumes": volume}), "its PersistentVolumeClaim weights does not exist"),
        (
            json!({"resourceClaims": [{"name": "nic", "resourceClaimTemplateName": "rails"}]}),
            "its claim nic needs rails",
        ),
        (json!({"nodeName": "cpu-node"}), "its node cpu-node is in no clique"),
    ] {
        let mut world = World::new(&[2]);
        start(&mut world, with_template(group("g", 1), json!({"spec": spec})));
        assert!(
            world.running("g").is_empty() && world.leader.why("g-0").contains(why),
            "{}",
            world.leader.why("g-0")
        );
    }
}

#[test]
fn a_write_that_the_api_server_refuses_is_told_to_the_pods() {
    for refused in [Kind::ComputeDomain, Kind::ResourceClaim, Kind::Clique, Kind::Pod] {
        let mut world = World::new(&[1]);
        world.refused = Some(refused);
        world.submit(group("g", 1));
        world.wait(20 * SECOND);
        assert!(
            world.leader.why("g-0").ends_with("forbidden by the test"),
            "{refused:?}: {}",
            world.leader.why("g-0")
        );
    }
}

#[test]
fn invariant_10_a_stuck_pod_whose_eviction_is_refused_is_told_so() {
    let mut world = World::new(&[1]);
    start(&mut world, stateful_set("g", 1, &indexed(0, 4).annotated(UNSCHEDULABLE, "")));
    world.refused = Some(Kind::Pod);
    world.wait(2 * MINUTE);
    let why = world.leader.why("g-0");
    assert!(why.starts_with("WriteRefused: Cliquet cannot evict the Pod"), "{why}");
    world.refused = None;
    world.wait(SECOND);
    assert!(world.get(Kind::Pod, "g-0").is_none());
}

#[test]
fn the_overview_names_the_rule_by_which_a_node_has_failed() {
    let mut world = World::new(&[2]);
    world.patch(Kind::Node, "rack1-node1", node_conditions(true, &["GpuNvlinkWatch"]));
    world.settle();
    let overview = cliquet_planner::report::overview::Overview::of(&world.leader.snapshot, &world.settings);
    let problems = Vec::from_iter(overview.nodes().filter_map(|node| node.problem.as_deref()));
    assert_eq!(problems, ["reported as failed by the condition GpuNvlinkWatch"]);
}
