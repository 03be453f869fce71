//! Backfill that knows how long work runs.

use crate::*;

const HOUR: Duration = Duration::from_secs(3600);

fn lasting(workload: Value, time: &str) -> Value {
    annotate(workload, annotation::EXPECTED_DURATION, time)
}

fn await_saving(world: &mut World) {
    world.wait(Settings::default().backfill_patience + SECOND);
}

/// A rack of 4 with one job of 2 hours, saved for a group that needs it all.
fn saving_a_rack(first: Value) -> World {
    let mut world = World::new(&[4]);
    [first, group("large", 4)].into_iter().for_each(|it| start(&mut world, it));
    await_saving(&mut world);
    world
}

#[test]
fn only_work_that_ends_in_time_borrows_saved_nodes() {
    let mut world = saving_a_rack(lasting(group("first", 1), "2h"));
    assert_told(&world, "large-0", "its estimated start is 2027-01-15T10:00:00Z");
    start(&mut world, group("silent", 1));
    start(&mut world, lasting(group("long", 1), "2h"));
    start(&mut world, lasting(group("short", 2), "1h30m"));
    assert_eq!(["silent", "long", "short"].map(|it| world.running(it).len()), [0, 0, 2]);
    assert_eq!(world.tainted().len(), 1);
    ["short", "first"].iter().for_each(|it| end(&mut world, it));
    assert_eq!(world.running("large").len(), 4);
}

#[test]
fn deadlines_and_kueues_limit_count_as_durations_and_the_annotation_overrules_them() {
    let plain = job("first", 1, &indexed(0, 4).annotated(annotation::SCOPE, "workload"));
    let deadline = |seconds: u32| json!({"spec": {"activeDeadlineSeconds": seconds}});
    for first in [
        plain.clone().with(deadline(7200)),
        with_template(plain.clone(), deadline(7200)),
        plain.clone().with(json!({"metadata": {"labels": {cliquet_api::kueue::TIME_LIMIT: "7200"}}})),
        lasting(plain.clone().with(deadline(90_000)), "2h"),
    ] {
        assert_told(&saving_a_rack(first), "large-0", "its estimated start is 2027-01-15T10:00:00Z");
    }
    let mut world = saving_a_rack(plain);
    assert_told(&world, "large-0", "work in its way has no cliquet.dev/expected-duration");
    start(&mut world, lasting(group("short", 1), "1s"));
    assert!(world.running("short").is_empty());
}

#[test]
fn an_overrun_ends_nothing_and_nothing_more_is_lent() {
    let mut world = saving_a_rack(lasting(group("first", 1), "2h"));
    start(&mut world, lasting(group("borrower", 1), "1h"));
    world.wait(3 * HOUR);
    start(&mut world, lasting(group("short", 1), "1s"));
    assert_told(&world, "large-0", "has overrun");
    assert_eq!(
        (evicted(&world).len(), world.running("borrower").len(), world.running("short").len()),
        (0, 1, 0)
    );
    ["borrower", "first"].iter().for_each(|it| end(&mut world, it));
    assert_eq!(world.running("large").len(), 4);
}

#[test]
fn a_borrower_that_starts_late_does_not_open_the_rack_to_further_ones() {
    let mut world = saving_a_rack(lasting(group("first", 1), "2h"));
    start(&mut world, lasting(group("slow", 1), "1h45m"));
    world.wait(HOUR);
    let now = world.now;
    world.patch(Kind::Pod, "slow-0", json!({"status": running_since(now)}));
    world.wait(2 * MINUTE);
    start(&mut world, lasting(group("next", 1), "1h30m"));
    assert_told(&world, "large-0", "its estimated start is 2027-01-15T10:56:00Z");
    assert!(world.running("next").is_empty());
}

#[test]
fn each_waiting_group_gets_the_next_rack_to_come_free_up_to_a_third_of_them() {
    let mut world = World::new(&[2; 6]);
    for hours in (1..=6).rev() {
        start(&mut world, lasting(group(&format!("old{hours}"), 2), &format!("{hours}h")));
    }
    ["a", "b", "c"].iter().for_each(|name| start(&mut world, lasting(group(name, 2), "9h")));
    await_saving(&mut world);
    for (pod, old) in [("a-0", "old1"), ("b-0", "old2")] {
        assert_told(&world, pod, &format!("come free in {}", clique_id(racks(&world, old)[0])));
    }
    assert!(!world.leader.why("c-0").contains("saved"));
}

#[test]
fn a_gang_lends_each_of_its_racks_until_the_last_is_free() {
    let mut world = World::new(&[2, 2, 2]);
    for (name, rack, time) in [("early", 1, "1h"), ("late", 2, "5h")] {
        let selector =
            json!({"spec": {"nodeSelector": {cliquet_api::names::label::CLIQUE: clique_id(rack)}}});
        start(&mut world, with_template(lasting(group(name, rack), time), selector));
    }
    start(&mut world, gang("large", 6, 2));
    await_saving(&mut world);
    assert_told(&world, "large-0", "its estimated start is 2027-01-15T13:01:00Z");
    start(&mut world, lasting(group("long", 1), "5h"));
    start(&mut world, lasting(group("short", 1), "4h"));
    assert_eq!(["long", "short"].map(|it| world.running(it).len()), [0, 1]);
    ["early", "late", "short"].iter().for_each(|it| end(&mut world, it));
    assert_eq!(world.running("large").len(), 6);
}
