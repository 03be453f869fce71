//! Moving small groups so that a larger one fits.

use crate::*;

fn movable(name: &str, pods: usize) -> Value {
    annotate(group(name, pods), annotation::RECOVERY, "move")
}

/// Racks of 4 with one of these workloads each, and nothing else.
fn scattered(repacks_per_hour: usize, small: &[Value]) -> World {
    scattered_under(Settings { repacks_per_hour, ..Settings::default() }, small)
}

fn scattered_under(settings: Settings, small: &[Value]) -> World {
    let mut world = World::with_settings(&[], settings);
    world.makes_claims = true;
    for (rack, workload) in (1..).zip(small) {
        let others = Vec::from_iter(world.all(Kind::Node).map(|it| it.name().to_owned()));
        let cordon = |world: &mut World, is_on: bool| {
            others
                .iter()
                .for_each(|node| world.patch(Kind::Node, node, json!({"spec": {"unschedulable": is_on}})));
        };
        (1..=4).for_each(|number| world.add_node(&node_name(rack, number)));
        cordon(&mut world, true);
        start(&mut world, workload.clone());
        cordon(&mut world, false);
    }
    world
}

fn in_rack(rack: usize) -> Value {
    json!({"spec": {"nodeSelector": {cliquet_api::names::label::CLIQUE: clique_id(rack)}}})
}

fn queue_up(world: &mut World, large: Value) {
    start(world, large);
    world.wait(Settings::default().backfill_patience);
}

fn moves(world: &World) -> usize {
    world.leader.written.iter().filter(|(purpose, _)| *purpose == Purpose::CommitMove).count()
}

#[test]
fn the_cheapest_group_makes_way_once_a_larger_one_has_waited() {
    for (driver, isolation) in
        [(Driver::Cliquet, "domain"), (Driver::Cliquet, "channel"), (Driver::Nvidia, "domain")]
    {
        let small = [movable("two", 2), movable("one", 1)];
        let settings = Settings {
            driver,
            isolation: isolation.parse().unwrap(),
            repacks_per_hour: 1,
            ..Settings::default()
        };
        let mut world = scattered_under(settings, &small);
        start(&mut world, group("large", 4));
        world.wait(5 * MINUTE);
        assert_eq!(moves(&world), 0);
        world.wait(5 * MINUTE);
        run_for(&mut world, &small[1], MINUTE);
        assert_eq!(
            ["two", "one", "large"].map(|it| racks(&world, it)),
            [[1], [1], [2]],
            "{driver} {isolation}"
        );
        assert_eq!((moves(&world), move_phases(&world).len(), world.tainted().len()), (1, 0, 0));
    }
}

#[test]
fn nothing_moves_unless_all_allow_it_and_it_pays() {
    let protected = |mut world: World| (world.create(budget("b", 0, 1, 1, 1)), world).1;
    let stays = || group("a", 2);
    let with_b = |b: Value| scattered(1, &[stays(), b]);
    for (case, mut world, pods) in [
        ("by default", scattered(0, &[stays(), movable("b", 1)]), 4),
        ("without its recovery", with_b(group("b", 1)), 4),
        ("with a higher priority", with_b(annotate(ranked("b", 1, 1), annotation::RECOVERY, "move")), 4),
        ("under a budget", protected(with_b(movable("b", 1))), 4),
        ("with no place for it", with_b(movable("b", 3)), 4),
        ("about to end", with_b(annotate(movable("b", 1), annotation::EXPECTED_DURATION, "15m")), 4),
        ("for a Pod that may never come", with_b(movable("b", 1)), 3),
    ] {
        let large = annotate(group("large", 4), annotation::SIZE, 4);
        pods_of(&large).into_iter().take(pods).for_each(|pod| world.create(pod));
        world.wait(Settings::default().backfill_patience + MINUTE);
        assert_told(&world, "large-0", "are saved for it");
        assert_eq!((moves(&world), move_phases(&world).len()), (0, 0), "{case}");
    }
}

#[test]
fn a_gang_of_two_racks_has_both_cleared_or_neither() {
    for (budget, started) in [(1, 0), (2, 8)] {
        let small = [group("stays", 2), movable("a", 1), movable("b", 1)];
        let mut world = scattered(budget, &small);
        queue_up(&mut world, gang("large", 8, 4));
        small.iter().for_each(|it| run_for(&mut world, it, MINUTE));
        assert_eq!((moves(&world), world.running("large").len()), (started / 4, started));
        assert_eq!(["stays", "a", "b"].map(|it| world.running(it).len()), [2, 1, 1]);
    }
}

#[test]
fn the_budget_returns_after_an_hour() {
    let small = [group("stays", 2), movable("a", 1), movable("b", 1)];
    let mut world = scattered(1, &small);
    queue_up(&mut world, group("first", 4));
    small.iter().for_each(|it| run_for(&mut world, it, MINUTE));
    queue_up(&mut world, group("second", 4));
    assert_eq!((moves(&world), world.running("first").len()), (1, 4));
    world.wait(50 * MINUTE);
    assert_eq!((moves(&world), world.running("second").len()), (2, 4));
}

#[test]
fn both_sides_are_told_and_the_room_is_kept_through_a_change_of_leader() {
    let small = [group("stays", 2), movable("a", 1)];
    let mut world = scattered(1, &small);
    linger(&mut world, "a-0");
    queue_up(&mut world, group("large", 4));
    assert_eq!(move_phases(&world), ["Evicting"]);
    assert_warned(&world, "a-0", "is needed for a larger group");
    world.leader = Leader::elected(&world);
    start(&mut world, group("late", 2));
    assert_told(&world, "large-0", &clique_id(2));
    stop_lingering(&mut world, "a-0");
    run_for(&mut world, &small[1], MINUTE);
    assert_eq!(["a", "large", "late"].map(|it| world.running(it).len()), [1, 4, 0]);
}

#[test]
fn a_reservation_lapses_with_the_gang_that_it_was_for() {
    let mut world = scattered(1, &[group("stays", 2), movable("a", 1)]);
    world.refused = Some(Kind::Node);
    queue_up(&mut world, group("large", 4));
    assert_eq!(move_phases(&world), ["Reserving"]);
    assert_told(&world, "large-0", "once smaller groups have moved");
    end(&mut world, "large");
    assert_eq!((moves(&world), move_phases(&world).len(), racks(&world, "a")), (0, 0, vec![2]));
}

#[test]
fn nothing_moves_for_a_gang_that_its_quota_would_then_refuse() {
    // Each node counts as 4 GPUs, though these Pods ask for 3.
    let mut world = scattered(1, &[group("stays", 2), movable("a", 1)]);
    set_quota(&mut world, 24, 0);
    let large = stateful_set("large", 4, &indexed(0, 3).annotated(annotation::SCOPE, "workload"));
    queue_up(&mut world, large);
    assert_eq!(moves(&world), 0);
    assert_told(&world, "large-0", "NodeQuota");
}

#[test]
fn a_reservation_that_lapsed_is_not_counted_against_the_budget() {
    let mut world = scattered(1, &[group("stays", 2), movable("a", 1)]);
    world.refused = Some(Kind::Node);
    queue_up(&mut world, group("gone", 4));
    end(&mut world, "gone");
    world.refused = None;
    queue_up(&mut world, group("large", 4));
    assert_eq!(moves(&world), 1);
}

#[test]
fn one_gangs_repacking_moves_no_job_that_is_about_to_end_for_the_next() {
    let ending = annotate(movable("b", 1), annotation::EXPECTED_DURATION, "25m");
    let mut world = scattered(2, &[group("stays", 2), movable("a", 1), ending]);
    linger(&mut world, "a-0");
    queue_up(&mut world, with_template(group("first", 4), in_rack(2)));
    queue_up(&mut world, group("second", 4));
    assert_eq!((moves(&world), racks(&world, "b")), (1, vec![3]));
}

#[test]
fn a_group_that_may_not_move_does_not_hide_its_neighbour_that_may() {
    // Of two that cost the same, the names of their domains decide.
    for name in ["0", "z"] {
        let mut world = scattered(1, &[group("stays", 3), movable("a", 1)]);
        let bare = movable(name, 1)["spec"]["template"].take().annotated(annotation::SIZE, 1);
        world.create(pod(name, &bare.with(in_rack(2))));
        world.wait(SECOND);
        queue_up(&mut world, group("large", 3));
        assert_eq!((moves(&world), world.running("large").len(), racks(&world, name)), (1, 3, vec![2]));
    }
}

#[test]
fn no_group_is_moved_into_a_rack_that_another_segment_needs() {
    let mut world = scattered(2, &[movable("a", 1), movable("b", 1), group("stays", 1)]);
    queue_up(&mut world, gang("large", 8, 4));
    assert_eq!((moves(&world), world.running("large").len()), (2, 8));
}

#[test]
fn a_move_whose_evictions_are_refused_holds_the_gang_only_for_a_time() {
    let mut world = scattered(1, &[group("stays", 2), movable("a", 1)]);
    start(&mut world, group("large", 4));
    world.refused = Some(Kind::Pod);
    world.wait(Settings::default().backfill_patience);
    assert_eq!(move_phases(&world), ["Evicting"]);
    assert_told(&world, "large-0", "once smaller groups have moved");
    world.wait(Settings::default().reservation_timeout);
    assert_told(&world, "large-0", "there is no estimate");
}

#[test]
fn room_that_was_made_for_a_gang_stays_its_own_when_the_oldest_starts() {
    let mut world = scattered(1, &[group("full", 4), group("stays", 3), movable("a", 1)]);
    world.patch(
        Kind::Node,
        "rack3-node4",
        json!({"spec": {"taints": [{"key": "own", "effect": "NoSchedule"}]}}),
    );
    let tolerant = json!({"spec": {"tolerations": [{"key": "own", "operator": "Exists"}]}});
    start(&mut world, with_template(group("oldest", 4), in_rack(1)));
    start(&mut world, with_template(group("small", 3), in_rack(3)));
    start(&mut world, with_template(group("large", 4), tolerant));
    ["a-0", "full-0"].iter().for_each(|pod| linger(&mut world, pod));
    world.wait(Settings::default().backfill_patience);
    end(&mut world, "full");
    assert_eq!(moves(&world), 1);
    stop_lingering(&mut world, "full-0");
    world.wait(SECOND);
    stop_lingering(&mut world, "a-0");
    world.wait(SECOND);
    assert_eq!(["oldest", "small", "large"].map(|it| world.running(it).len()), [4, 0, 4]);
}
