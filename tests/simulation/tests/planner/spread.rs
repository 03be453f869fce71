//! Topology spread, and Pod affinity by any label.

use cliquet_api::names::label;

use crate::*;

const ZONE: &str = "topology.kubernetes.io/zone";

fn own_pods() -> Value {
    json!({"matchLabels": {"app": "g"}})
}

/// A group of one-GPU Pods, which would share a node.
fn spread(pods: usize, rule: Value) -> Value {
    let usual = json!({"maxSkew": 1, "topologyKey": label::HOSTNAME, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own_pods()});
    stateful_set(
        "g",
        pods,
        &indexed(0, 1).with(json!({"spec": {"topologySpreadConstraints": [usual.with(rule)]}})),
    )
}

/// How many Pods each node has that has any, in order.
fn counts(world: &World) -> Vec<usize> {
    let nodes: Vec<_> = world.running("g").into_values().collect();
    let mut counts: Vec<_> =
        BTreeSet::from_iter(&nodes).iter().map(|node| nodes.iter().filter(|it| it == node).count()).collect();
    counts.sort();
    counts
}

fn put_in_zone(world: &mut World, zone: &str, nodes: &[&str]) {
    nodes
        .iter()
        .for_each(|node| world.patch(Kind::Node, node, json!({"metadata": {"labels": {ZONE: zone}}})));
}

#[test]
fn a_group_that_spreads_over_hosts_waits_whole_and_starts_whole() {
    let mut world = World::new(&[3, 3]);
    ["rack1-node1", "rack2-node1"].into_iter().for_each(|node| occupy(&mut world, node, 4));
    start(&mut world, spread(3, json!({})));
    assert!(world.running("g").is_empty() && world.leader.why("g-0").starts_with("NoRoom: needs 3 nodes"));
    end(&mut world, "plain-rack2");
    assert_eq!((counts(&world), racks(&world, "g")), (vec![1, 1, 1], vec![2]));
}

#[test]
fn the_skew_is_counted_as_the_scheduler_counts_it() {
    let taint = json!({"spec": {"taints": [{"key": "other", "effect": "NoSchedule"}]}});
    let first_rack = json!({"spec": {"nodeSelector": {label::CLIQUE: clique_id(1)}}});
    // The tainted node of the second rack is empty, and counts unless the rule leaves it out.
    for (rule, patch, expected) in [
        (json!({}), json!({}), vec![]),
        (json!({"maxSkew": 2}), json!({}), vec![2, 2]),
        (json!({"nodeTaintsPolicy": "Honor"}), json!({}), vec![2, 2]),
        (json!({}), first_rack.clone(), vec![2, 2]),
        (json!({"minDomains": 2}), first_rack.clone(), vec![]),
        (json!({"minDomains": 2, "maxSkew": 2}), first_rack.clone(), vec![2, 2]),
        (json!({"minDomains": 3}), first_rack.clone(), vec![]),
        (json!({"nodeAffinityPolicy": "Ignore"}), first_rack.clone(), vec![]),
        (json!({"topologyKey": ZONE}), json!({}), vec![]),
        (json!({"labelSelector": {"matchLabels": {"app": "other"}}}), json!({}), vec![4]),
        (json!({"whenUnsatisfiable": "ScheduleAnyway"}), json!({}), vec![4]),
    ] {
        let mut world = World::new(&[2, 1]);
        world.patch(Kind::Node, "rack2-node1", taint.clone());
        start(&mut world, with_template(spread(4, rule.clone()), patch));
        let why = world.leader.why("g-0");
        assert_eq!(counts(&world), expected, "{rule}: {why}");
        assert!(!expected.is_empty() || why.contains("spread"), "{rule}: {why}");
    }
}

#[test]
fn a_later_pod_counts_those_that_run() {
    let mut world = World::new(&[3]);
    start(&mut world, spread(2, json!({})));
    world.create(pods_of(&spread(3, json!({}))).remove(2));
    world.wait(SECOND);
    assert_eq!(counts(&world), [1, 1, 1]);
}

#[test]
fn a_group_with_affinity_by_zone_goes_whole_to_the_zone_of_what_it_follows() {
    let mut world = World::new(&[3, 4, 1]);
    put_in_zone(&mut world, "a", &["rack1-node1", "rack1-node2", "rack1-node3"]);
    put_in_zone(
        &mut world,
        "b",
        &["rack2-node1", "rack2-node2", "rack2-node3", "rack2-node4", "rack3-node1"],
    );
    let cache = json!({"metadata": {"labels": {"app": "cache"}}, "spec": {"nodeName": "rack3-node1"}});
    world.create(pod("cache", &plain(0)).with(cache));
    let near = pod_affinity("podAffinity", ZONE, json!({"matchLabels": {"app": "cache"}}));
    start(&mut world, with_template(group("g", 3), near));
    assert_eq!((world.running("g").len(), racks(&world, "g")), (3, vec![2]));
}
