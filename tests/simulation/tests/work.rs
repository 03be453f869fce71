//! The planner's work, measured in the bytes that it allocates, which unlike its time are the same in every run.

use cliquet_api::names::annotation;
use cliquet_simulation::build::*;
use cliquet_simulation::world::World;

/// Of a plan for twenty lone Pods that each state this size.
fn bytes_of_a_plan(size: usize) -> u64 {
    let mut world = World::new(&[18, 18]);
    for index in 0..20 {
        world.create(pod(&format!("lone-{index}"), &indexed(index, 4).annotated(annotation::SIZE, size)));
    }
    world.wait(std::time::Duration::from_secs(1));
    assert!(world.leader.why("lone-0").starts_with(&format!("TooLarge: its {size} Pods")));
    world.leader.touch_all();
    allocation_counter::measure(|| drop(world.leader.plan(world.now))).bytes_total
}

#[test]
fn work_does_not_grow_with_a_stated_size() {
    let (small, large) = (bytes_of_a_plan(100), bytes_of_a_plan(10_000));
    assert!(large < small + small / 10, "{small} bytes, and then {large}");
}
