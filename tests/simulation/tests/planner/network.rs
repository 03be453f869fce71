//! The network above the rack, and the order of ranks in it.

use cliquet_planner::Settings;

use crate::*;

const LEAF: &str = "fabric.topograph.run/tier-0";

/// Racks of 2 nodes, each under the leaf of that letter.
fn fabric(leaves: &str, settings: Settings) -> World {
    let mut world = World::with_settings(&vec![2; leaves.len()], settings);
    for node in Vec::from_iter(world.nodes.keys().cloned()) {
        let leaf = leaves[rack_of(&node) - 1..][..1].trim();
        world.patch(Kind::Node, &node, json!({"metadata": {"labels": {LEAF: leaf}}}));
    }
    world
}

fn asking(workload: Value, key: &str, value: &str) -> Value {
    with_template(workload, json!({"metadata": {"annotations": {key: value}}}))
}

#[test]
fn a_gang_takes_the_tightest_leaf_that_holds_it_with_no_setting() {
    let mut world = fabric("abcabb", Settings::default());
    start(&mut world, gang("g", 4, 2));
    assert_eq!(racks(&world, "g"), [1, 4]);
}

#[test]
fn consecutive_segments_are_neighbours_and_each_pod_is_told_its_numbers() {
    let (mut world, workload) = (fabric("abab", Settings::default()), gang("g", 8, 2));
    world.create(workload.clone());
    for pod in pods_of(&workload).into_iter().rev() {
        world.create(pod);
        world.settle();
    }
    let nodes = Vec::from_iter(world.running("g").into_values());
    assert_eq!(nodes, [1, 3, 2, 4].map(|rack| [node_name(rack, 1), node_name(rack, 2)]).concat());
    let told = &world.get(Kind::Pod, "g-5").unwrap()["metadata"]["annotations"];
    assert_eq!(
        [annotation::SEGMENT, annotation::SEGMENT_RANK, annotation::SEGMENTS].map(|key| told[key].text()),
        ["2", "1", "4"]
    );
}

#[test]
fn within_is_a_must_and_an_empty_value_is_no_value() {
    let mut world = fabric("  aab", Settings::default());
    occupy(&mut world, "rack3-node1", 4);
    start(&mut world, asking(gang("g", 4, 2), annotation::WITHIN, LEAF));
    assert!(
        world
            .leader
            .why("g-0")
            .starts_with(&format!("NoRoom: the Job g needs 2 segments within one value of {LEAF}")),
        "{}",
        world.leader.why("g-0")
    );
    end(&mut world, "plain");
    assert_eq!(racks(&world, "g"), [3, 4]);
    start(&mut world, asking(gang("large", 6, 2), annotation::WITHIN, LEAF));
    assert!(world.leader.why("large-0").starts_with("TooLarge"));
}

#[test]
fn the_charts_within_holds_for_one_segment_too_unless_a_pod_turns_it_off() {
    let mut world = fabric(" a", Settings { within: Some(LEAF.to_owned()), ..Settings::default() });
    start(&mut world, group("one", 2));
    start(&mut world, group("two", 2));
    start(&mut world, asking(group("free", 2), annotation::WITHIN, ""));
    assert_eq!(["one", "two", "free"].map(|name| racks(&world, name)), [vec![2], vec![], vec![1]]);
}

#[test]
fn an_exclusive_gang_joins_no_other_and_none_joins_it() {
    let mut world = World::new(&[3, 3]);
    start(&mut world, group("first", 1));
    world.submit(asking(gang("alone", 2, 1), annotation::EXCLUSIVE, "true"));
    world.submit(group("third", 2));
    world.wait(SECOND);
    start(&mut world, group("last", 1));
    assert_eq!(
        ["first", "alone", "third", "last"].map(|name| racks(&world, name)),
        [vec![1], vec![2], vec![1], vec![]]
    );
    assert!(world.leader.why("last-0").starts_with("NoRoom"));
    end(&mut world, "alone");
    assert_eq!(racks(&world, "last"), [2]);
}
