//! Who goes first, and who must make way.

use cliquet_planner::Settings;

use crate::*;

#[test]
fn a_group_takes_the_tightest_clique_that_fits() {
    let mut world = World::new(&[3, 18, 5, 6]);
    start(&mut world, group("g", 4));
    assert_eq!(racks(&world, "g"), [3]);
}

#[test]
fn priority_goes_first_and_then_age() {
    let mut world = World::new(&[2]);
    for (name, priority) in [("running", 9), ("z-old", 0), ("a-young", 0), ("urgent", 1)] {
        start(&mut world, ranked(name, 2, priority));
    }
    for (ending, next) in [("running", "urgent"), ("urgent", "z-old"), ("z-old", "a-young")] {
        end(&mut world, ending);
        assert_eq!(world.running(next).len(), 2, "after {ending}");
    }
}

#[test]
fn small_groups_backfill_until_a_large_one_has_waited_too_long() {
    let mut world = World::new(&[4]);
    for (name, pods) in [("first", 1), ("large", 4), ("backfill", 1)] {
        start(&mut world, group(name, pods));
    }
    assert_eq!(world.running("backfill").len(), 1);
    world.wait(Settings::default().backfill_patience);
    start(&mut world, group("late", 1));
    assert!(world.running("late").is_empty() && world.tainted().len() == 2);
    assert!(world.leader.why("large-0").contains("are saved for it"), "{}", world.leader.why("large-0"));
    end(&mut world, "first");
    end(&mut world, "backfill");
    assert_eq!((world.running("large").len(), world.tainted().len()), (4, 0));
}

#[test]
fn the_clique_drained_is_the_one_where_the_fewest_groups_must_end() {
    let mut world = World::new(&[4, 4]);
    for (name, pods) in [("whole", 4), ("first", 1), ("second", 1), ("large", 4)] {
        start(&mut world, group(name, pods));
    }
    world.wait(Settings::default().backfill_patience);
    start(&mut world, group("small", 2));
    assert!(world.leader.why("large-0").contains(&format!("come free in {}", clique_id(1))));
    assert_eq!(racks(&world, "small"), [2]);
}

#[test]
fn a_gap_goes_to_the_oldest_and_then_to_the_largest_until_the_others_starve() {
    let Settings { backfill_patience, starvation_patience, .. } = Settings::default();
    for (waited, duration, next) in [
        (backfill_patience / 2, None, "small"),
        (backfill_patience, None, "large"),
        (backfill_patience, Some("1h"), "small"),
        (starvation_patience, None, "small"),
    ] {
        let mut world = World::new(&[4]);
        let stated = json!({"metadata": {"annotations": {annotation::EXPECTED_DURATION: duration}}});
        for (name, pods) in [("running", 4), ("oldest", 1), ("small", 1), ("large", 3)] {
            start(&mut world, with_template(group(name, pods), stated.clone()));
        }
        world.wait(waited);
        end(&mut world, "running");
        let started = ["oldest", "small", "large"].into_iter().filter(|it| !world.running(it).is_empty());
        assert_eq!(Vec::from_iter(started), ["oldest", next], "{waited:?} {duration:?}");
    }
}

#[test]
fn a_second_clique_is_saved_only_for_a_group_that_starves() {
    let mut world = World::new(&[4, 4]);
    for (name, pods) in [("a", 3), ("b", 3), ("first", 4), ("second", 4)] {
        start(&mut world, group(name, pods));
    }
    world.wait(Settings::default().backfill_patience);
    assert_eq!(world.tainted().len(), 1);
    world.wait(Settings::default().starvation_patience);
    assert_eq!(world.tainted().len(), 2);
    assert_told(&world, "second-0", "are saved for it");
}

#[test]
fn a_group_that_can_never_fit_drains_nothing() {
    let mut world = World::new(&[4]);
    world.patch(Kind::Node, "rack1-node4", json!({"spec": {"unschedulable": true}}));
    world.submit(group("too-large", 5));
    world.submit(group("needs-the-cordoned", 4));
    world.wait(2 * Settings::default().backfill_patience);
    start(&mut world, group("small", 3));
    assert_eq!(world.running("small").len(), 3);
}

#[test]
fn nodes_that_come_free_one_by_one_are_kept_for_the_head_of_the_queue() {
    let mut world = World::new(&[2]);
    start(&mut world, with_template(group("old", 2), json!({"metadata": {"annotations": {LINGER: ""}}})));
    start(&mut world, group("head", 2));
    start(&mut world, group("small", 1));
    end(&mut world, "old");
    for pod in ["old-0", "old-1"] {
        stop_lingering(&mut world, pod);
        world.wait(SECOND);
    }
    assert_eq!((world.running("head").len(), world.running("small").len()), (2, 0));
}

#[test]
fn preemption_takes_the_cheapest_whole_groups_of_one_clique() {
    let mut world = World::new(&[6, 6]);
    for (name, pods, priority) in [("dear", 6, 2), ("large", 3, 1), ("pair", 2, 1)] {
        start(&mut world, ranked(name, pods, priority));
    }
    start(&mut world, ranked("urgent", 2, 5));
    assert_eq!((evicted(&world), racks(&world, "urgent")), (vec!["pair-0", "pair-1"], vec![2]));
}

#[test]
fn victims_that_are_slow_to_end_and_come_back_do_not_get_their_room_again() {
    let (mut world, victim) = (
        World::new(&[2]),
        with_template(group("low", 2), json!({"metadata": {"annotations": {LINGER: ""}}})),
    );
    start(&mut world, victim.clone());
    start(&mut world, ranked("urgent", 2, 5));
    for (position, pod) in ["low-0", "low-1"].into_iter().enumerate() {
        stop_lingering(&mut world, pod);
        world.settle();
        world.create(pods_of(&victim)[position].clone());
        world.wait(MINUTE);
    }
    assert_eq!((evicted(&world).len(), world.running("urgent").len(), world.running("low").len()), (2, 2, 0));
}

#[test]
fn plain_pods_are_preempted_too() {
    let mut world = World::new(&[2]);
    occupy(&mut world, "rack1-node2", 1);
    start(&mut world, ranked("urgent", 2, 5));
    assert_eq!((evicted(&world), world.running("urgent").len()), (vec!["plain-rack1-node2"], 2));
}

#[test]
fn nothing_is_evicted_in_vain_or_against_the_rules() {
    let budget =
        json!({"spec": {"selector": {"matchLabels": {"app": "low"}}}, "status": {"disruptionsAllowed": 1}});
    let never = json!({"spec": {"preemptionPolicy": "Never"}});
    for (why, pods, patch, preemption) in [
        ("would not make room", 3, json!({}), true),
        ("PodDisruptionBudget", 2, json!({}), true),
        ("preemptionPolicy is Never", 2, never, true),
        ("turned off", 2, json!({}), false),
    ] {
        let mut world = World::with_settings(&[3], Settings { preemption, ..Settings::default() });
        start(&mut world, ranked("low", 2, 0));
        start(&mut world, ranked("peer", 1, 5));
        if why == "PodDisruptionBudget" {
            world.create(object("policy/v1", "PodDisruptionBudget", "low").with(budget.clone()));
        }
        start(&mut world, with_template(ranked("urgent", pods, 5), patch));
        assert!(
            evicted(&world).is_empty() && world.leader.why("urgent-0").contains(why),
            "{}",
            world.leader.why("urgent-0")
        );
    }
}

#[test]
fn a_clique_that_a_daemon_set_keeps_too_small_is_not_drained() {
    let mut world = World::new(&[3, 3]);
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true});
    let agent = indexed(9, 0)
        .annotated(annotation::CONTAINERS, "main")
        .with(json!({"metadata": {"ownerReferences": [owner]}}));
    let there = json!([{"matchFields": [cliquet_api::claims::node_pin("rack1-node1")]}]);
    world.create(pod("agent", &agent.with(node_affinity(there))));
    (1..=3).for_each(|number| occupy(&mut world, &node_name(2, number), 4));
    world.submit(group("large", 3));
    world.wait(2 * Settings::default().backfill_patience);
    assert!(
        world.leader.why("large-0").contains(&format!("come free in {}", clique_id(2))),
        "{}",
        world.leader.why("large-0")
    );
}

#[test]
fn a_pod_that_never_ends_does_not_keep_other_nodes_idle() {
    let mut world = World::new(&[2]);
    start(&mut world, with_template(group("stuck", 1), json!({"metadata": {"annotations": {LINGER: ""}}})));
    end(&mut world, "stuck");
    start(&mut world, group("head", 2));
    start(&mut world, group("small", 1));
    assert!(
        world.running("small").is_empty() && world.leader.why("head-0").contains("rack1-node1"),
        "{}",
        world.leader.why("head-0")
    );
    world.wait(2 * MINUTE);
    assert_eq!(world.running("small").len(), 1);
}

#[test]
fn a_second_preemptor_uses_the_room_that_the_first_makes() {
    let mut world = World::new(&[5, 2]);
    start(&mut world, ranked("five", 5, 0));
    start(&mut world, ranked("two", 2, 0));
    world.submit(ranked("first", 3, 6));
    start(&mut world, ranked("second", 2, 5));
    assert_eq!((evicted(&world).len(), world.running("two").len(), racks(&world, "second")), (5, 2, vec![1]));
}

#[test]
fn a_pod_and_a_domain_of_one_name_are_two_victims() {
    let mut world = World::new(&[1, 1]);
    world.create(pod("nvlink-1", &plain(4)).with(json!({"spec": {"nodeName": "rack1-node1"}})));
    start(&mut world, stateful_set("low", 1, &indexed(1, 4)));
    // The first eviction is then still to be made when the second group has its turn.
    world.refused = Some(Kind::Pod);
    world.submit(ranked("first", 1, 6));
    start(&mut world, ranked("second", 1, 5));
    let writes = world.leader.plan(world.now);
    let evictions = writes.iter().filter(|write| write.purpose == Purpose::EvictPod);
    assert_eq!(Vec::from_iter(evictions.map(|write| &write.key.name)), ["nvlink-1", "low-0"]);
}
