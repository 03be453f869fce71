//! Emptying a rack.

use crate::*;

fn drained(set: &Value, deadline: Duration, ignores_budgets: bool) -> World {
    let mut world = World::new(&[3, 4]);
    start(&mut world, set.clone());
    let order = drain(1, world.now + deadline, ignores_budgets);
    world.create(order);
    world
}

#[test]
fn nothing_new_enters_and_what_still_runs_moves_at_the_deadline() {
    let set = group("a", 2);
    let mut world = drained(&set, 10 * MINUTE, false);
    start(&mut world, group("new", 1));
    assert_eq!((racks(&world, "new"), world.tainted()), (vec![2], vec!["rack1-node3"]));
    delete_pods(&mut world, "a-1");
    run_for(&mut world, &set, 9 * MINUTE);
    assert_eq!((racks(&world, "a"), world.running("a").len(), evicted(&world).len()), (vec![1], 2, 0));
    assert_warned(&world, "a", "is being drained, and it moves at 2027-01-15T08:10:01Z");

    run_for(&mut world, &set, 2 * MINUTE);
    assert_eq!((racks(&world, "a"), world.running("a").len(), world.tainted().len()), (vec![2], 2, 3));
    world.remove(Kind::Drain, &clique_id(1));
    start(&mut world, group("last", 3));
    assert_eq!((racks(&world, "last"), world.tainted().len()), (vec![1], 0));
}

#[test]
fn invariant_12_a_budget_stops_it_at_once_and_only_the_flag_goes_past() {
    for (ignores_budgets, rack) in [(false, 1), (true, 2)] {
        let set = group("a", 2);
        let mut world = drained(&set, MINUTE, ignores_budgets);
        world.create(budget("a", 0, 2, 1, 2));
        world.wait(SECOND);
        assert_warned(
            &world,
            "a",
            if ignores_budgets { "it moves at" } else { "the PodDisruptionBudget a can never allow that" },
        );
        run_for(&mut world, &set, 2 * MINUTE);
        assert_eq!((racks(&world, "a"), world.running("a").len(), evicted(&world).len()), (vec![rack], 2, 0));
    }
}

#[test]
fn invariant_12_with_no_place_elsewhere_the_deadline_evicts_nothing() {
    let tied = with_template(
        group("a", 1),
        json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "rack1-node1"}}}),
    );
    for set in [group("a", 3), tied] {
        let mut world = drained(&set, MINUTE, true);
        start(&mut world, group("other", 2));
        run_for(&mut world, &set, 5 * MINUTE);
        assert_eq!((racks(&world, "a"), evicted(&world).len()), (vec![1], 0));
        assert_warned(&world, "a", "no other clique has room");
    }
}

#[test]
fn it_preempts_at_the_segments_priority_and_an_undo_before_the_first_eviction_calls_it_off() {
    let set = ranked("a", 3, 10);
    let mut world = drained(&set, SECOND, false);
    ["rack2-node1", "rack2-node2"].iter().for_each(|node| occupy(&mut world, node, 4));
    ["plain-rack2-node1", "plain-rack2-node2"].iter().for_each(|pod| linger(&mut world, pod));
    world.wait(10 * SECOND);
    assert_eq!((evicted(&world).len(), move_phases(&world)), (1, vec!["Reserving"]));
    world.remove(Kind::Drain, &clique_id(1));
    world.wait(SECOND);
    assert_eq!((world.running("a").len(), move_phases(&world).len(), world.tainted().len()), (3, 0, 0));
}

#[test]
fn all_segments_of_a_gang_can_move_at_once() {
    let workload = gang("a", 3, 1);
    let mut world = drained(&workload, SECOND, false);
    assert_eq!(racks(&world, "a"), [1]);
    run_for(&mut world, &workload, 30 * SECOND);
    assert_eq!(
        (racks(&world, "a"), conditions(&world, "Ready")),
        (vec![2], vec!["True Ready".to_owned(); 3])
    );
}

#[test]
fn invariant_12_segments_that_share_a_budget_move_one_after_the_other() {
    let workload = gang("a", 2, 1);
    let mut world = drained(&workload, SECOND, false);
    world.create(budget("a", 1, 2, 1, 2).with(json!({"spec": {"selector": {"matchLabels": null}}})));
    world.refused = Some(Kind::Pod);
    world.wait(10 * SECOND);
    assert_eq!(move_phases(&world), ["Evicting", "Reserving"]);
}

#[test]
fn it_takes_a_segment_past_the_budget_that_blocks_its_move_for_a_fault() {
    let (mut world, set) = (World::new(&[3, 3]), annotate(group("a", 3), annotation::RECOVERY, "move"));
    start(&mut world, set.clone());
    world.create(budget("a", 1, 3, 2, 3));
    set_ready(&mut world, "rack1-node1", false);
    run_for(&mut world, &set, 10 * MINUTE);
    let order = drain(1, world.now, true);
    world.create(order);
    run_for(&mut world, &set, MINUTE);
    assert_eq!((racks(&world, "a"), world.running("a").len()), (vec![2], 3));
}

#[test]
fn invariant_12_nothing_is_evicted_for_more_nodes_than_the_quota_comes_to() {
    let set = stateful_set("a", 2, &indexed(0, 2));
    let mut world = drained(&set, SECOND, false);
    set_quota(&mut world, 4, 4);
    (1..=4).for_each(|number| occupy(&mut world, &node_name(2, number), 2));
    world.wait(MINUTE);
    assert!(evicted(&world).is_empty());
    assert_warned(&world, "a", "would have 2 nodes to themselves");
}

#[test]
fn a_drained_rack_that_is_off_is_no_outage() {
    let set = annotate(group("a", 1), annotation::RECOVERY, "replace");
    let mut world = drained(&set, SECOND, false);
    run_for(&mut world, &set, MINUTE);
    ["rack1-node1", "rack1-node2", "rack1-node3", "rack2-node1"]
        .iter()
        .for_each(|node| set_ready(&mut world, node, false));
    run_for(&mut world, &set, 3 * MINUTE);
    assert_eq!(world.running("a")["a-0"], "rack2-node2");
}
