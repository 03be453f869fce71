//! Spares, and who may borrow them.

use crate::*;

fn with_spares(workload: Value, count: usize) -> Value {
    annotate(annotate(workload, annotation::SPARES, count), annotation::RECOVERY, "replace")
}

fn spares(world: &World) -> Vec<&str> {
    world
        .all(Kind::Node)
        .filter(|it| it["metadata"]["annotations"][annotation::SPARE_FOR].is_string())
        .map(Json::name)
        .collect()
}

#[test]
fn a_rack_with_room_for_them_is_preferred_and_one_without_will_do() {
    let mut world = World::new(&[2, 3]);
    start(&mut world, with_spares(group("a", 2), 1));
    start(&mut world, with_spares(group("b", 2), 1));
    assert_eq!(
        (racks(&world, "a"), racks(&world, "b"), spares(&world)),
        (vec![2], vec![1], vec!["rack2-node3"])
    );
    let told = Vec::from_iter(world.leader.events.values().filter(|it| it.starts_with("SparesShort")));
    assert!(told.len() == 1 && told[0].contains("has 0 of 1 spare in clique"), "{told:?}");
    end(&mut world, "a");
    assert!(spares(&world).is_empty());
}

#[test]
fn a_spare_is_lent_only_downwards_taken_back_at_once_and_replaced_when_a_node_returns() {
    let (mut world, set) = (World::new(&[3]), with_spares(ranked("a", 2, 10), 1));
    world.submit(set.clone());
    start(&mut world, ranked("equal", 1, 10));
    world.leader = Leader::elected(&world);
    start(&mut world, ranked("low", 1, 0));
    assert_eq!((world.running("equal").len(), world.running("low")["low-0"].as_str()), (0, "rack1-node3"));
    assert_eq!((spares(&world), evicted(&world).len()), (vec!["rack1-node3"], 0));

    set_ready(&mut world, "rack1-node1", false);
    run_for(&mut world, &set, 130 * SECOND);
    assert_eq!(
        (evicted(&world), world.running("a")["a-0"].as_str(), spares(&world).len()),
        (vec!["a-0", "low-0"], "rack1-node3", 0)
    );

    set_ready(&mut world, "rack1-node1", true);
    world.wait(10 * SECOND);
    assert_eq!((spares(&world), world.running("equal").len()), (vec!["rack1-node1"], 0));
    assert_told(&world, "equal-0", "1 kept as another gang's spare");
}

#[test]
fn a_higher_priority_takes_a_spare_only_rather_than_evict() {
    let mut world = World::new(&[2, 4]);
    start(&mut world, with_spares(group("a", 1), 1));
    start(&mut world, ranked("b", 1, 5));
    start(&mut world, ranked("c", 3, 5));
    assert_eq!((racks(&world, "b"), spares(&world)), (vec![2], vec!["rack1-node2"]));
    start(&mut world, ranked("d", 1, 5));
    assert_eq!((racks(&world, "d"), spares(&world).len(), evicted(&world).len()), (vec![1], 0, 0));
}

#[test]
fn a_gang_has_them_once_in_each_of_its_racks_and_for_all_its_segments_there() {
    let (mut world, workload) = (World::new(&[3, 3]), with_spares(gang("a", 3, 1), 1));
    start(&mut world, workload.clone());
    assert_eq!(Vec::from_iter(spares(&world).into_iter().map(rack_of)), [1, 2]);
    let node = world.running("a")["a-1"].clone();
    set_ready(&mut world, &node, false);
    run_for(&mut world, &workload, 130 * SECOND);
    assert_eq!(
        (world.running("a").len(), conditions(&world, "Ready")),
        (3, vec!["True Ready".to_owned(); 3])
    );
}
