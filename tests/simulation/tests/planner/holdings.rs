//! What each namespace is said to have, which is what it is charged for.

use cliquet_planner::report::overview::Overview;

use crate::*;

/// Used, closed and spare GPUs, nodes, and waiting groups.
fn holdings(world: &World) -> (i64, i64, i64, usize, usize) {
    let own = Overview::of(&world.leader.snapshot, &world.settings)
        .with_holdings(&world.leader.snapshot, world.now)
        .namespaces
        .remove("test")
        .unwrap_or_default();
    (own.used_gpus, own.closed_gpus, own.spare_gpus, own.nodes, own.waiting_groups)
}

#[test]
fn idle_gpus_are_closed_on_a_domains_node_and_in_its_own_rack_and_not_beside_a_plain_pod() {
    under_both_drivers(&[3, 3], |mut world| {
        occupy(&mut world, "rack2-node1", 1);
        start(&mut world, stateful_set("a", 1, &indexed(0, 3)));
        start(&mut world, group("vast", 4));
        assert_eq!(holdings(&world), (4, 1, 0, 1, 1));
        end(&mut world, "");
        world.wait(MINUTE);
        assert_eq!(holdings(&world), (0, 0, 0, 0, 0));
        start(&mut world, annotate(group("alone", 1), annotation::EXCLUSIVE, true));
        assert_eq!(holdings(&world), (4, 8, 0, 1, 0));
    });
}

#[test]
fn a_spare_counts_for_its_owner_only_as_far_as_it_is_not_lent() {
    let mut world = World::new(&[2]);
    start(&mut world, annotate(ranked("a", 1, 5), annotation::SPARES, 1));
    assert_eq!(holdings(&world), (4, 0, 4, 1, 0));
    let spare = if world.running("a")["a-0"] == "rack1-node1" { "rack1-node2" } else { "rack1-node1" };
    occupy(&mut world, spare, 3);
    world.wait(SECOND);
    assert_eq!(holdings(&world), (7, 0, 1, 1, 0));
}

#[test]
fn a_pod_that_outlasts_its_grace_period_is_no_longer_charged_as_running() {
    let mut world = World::new(&[1]);
    start(&mut world, group("a", 1));
    linger(&mut world, "a-0");
    let end = (world.now + 30 * SECOND).strftime("%FT%TZ").to_string();
    world.patch(Kind::Pod, "a-0", json!({"metadata": {"deletionTimestamp": end}}));
    world.wait(20 * SECOND);
    assert_eq!(holdings(&world), (4, 0, 0, 1, 0));
    world.wait(20 * SECOND);
    assert_eq!(holdings(&world), (0, 4, 0, 1, 0));
}
