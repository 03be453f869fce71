//! Pods that name one of Kubernetes' own PodGroups.

use cliquet_simulation::world::UNSCHEDULABLE;

use crate::*;

fn pod_group(minimum: usize) -> Value {
    object("scheduling.k8s.io/v1alpha2", "PodGroup", "g")
        .with(json!({"spec": {"schedulingPolicy": {"gang": {"minCount": minimum}}}}))
}

fn member(name: &str, template: Value) -> Value {
    pod(name, &template).with(json!({"spec": {"schedulingGroup": {"podGroupName": "g"}}}))
}

#[test]
fn nothing_is_held_until_the_group_has_its_minimum_and_its_size_is_then_known() {
    let mut world = World::new(&[2, 4]);
    world.create(member("a-0", indexed(0, 4)));
    world.wait(MINUTE);
    assert_told(&world, "a-0", "PodGroupShort: its PodGroup g does not exist");
    world.create(pod_group(3));
    world.create(member("launcher", plain(0)));
    world.wait(MINUTE);
    assert_told(&world, "a-0", "has 2 of its 3 Pods");
    assert_eq!(world.held("").len(), 0);
    world.create(member("a-1", indexed(0, 4)));
    world.wait(SECOND);
    assert_eq!((racks(&world, "a"), world.running("a").len()), (vec![1], 2));
    assert!(world.leader.events.keys().all(|(_, topic)| *topic != Topic::Size));
}

#[test]
fn its_domains_are_one_gang_whatever_their_annotations_say() {
    let mut world = World::new(&[1, 1]);
    occupy(&mut world, "rack2-node1", 4);
    world.create(pod_group(2));
    (0..2).for_each(|index| {
        world.create(member(&format!("a-{index}"), indexed(index, 4).annotated(annotation::GANG, "domain")))
    });
    world.wait(MINUTE);
    assert_eq!((world.running("a").len(), world.held("").len()), (0, 0));
    delete_pods(&mut world, "plain");
    assert_eq!(world.running("a").len(), 2);
}

#[test]
fn a_pod_is_not_evicted_while_the_scheduler_waits_for_a_member_that_is_not_ours() {
    let mut world = World::new(&[1]);
    world.create(pod_group(2));
    world.create(member("launcher", plain(0)));
    start(
        &mut world,
        job(
            "a",
            1,
            &member("", indexed(0, 4).annotated(UNSCHEDULABLE, "")).with(json!({"metadata": {"name": null}})),
        ),
    );
    world.wait(10 * MINUTE);
    assert!(evicted(&world).is_empty());
    assert_told(&world, "a-0", "also waits for the Pod launcher");
}
