//! Segments follow a LeaderWorkerSet's subgroups.

use cliquet_api::names::label;

use crate::*;

const SUBGROUP_SIZE: &str = "leaderworkerset.sigs.k8s.io/subgroup-size";

/// One replica in subgroups and segments of two, and its Pods.
fn split_in_twos(size: usize) -> (Value, Vec<Value>) {
    let template = indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 2);
    let group = json!({"size": size, "subGroupPolicy": {"subGroupSize": 2}, "workerTemplate": template});
    let set = object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "s")
        .with(json!({"spec": {"replicas": 1, "leaderWorkerTemplate": group}}));
    let pods = pods_of(&set);
    (set, pods)
}

#[test]
fn a_leader_that_is_one_too_many_joins_the_first_segment() {
    for (size, wanted) in [(5, vec![2, 2, 2, 1, 1]), (4, vec![1, 1, 2, 2])] {
        let (mut world, (set, pods)) = (World::new(&[2, 3]), split_in_twos(size));
        world.create(set);
        // One at a time, so that each segment's size must be known from its first Pod.
        for pod in pods {
            world.create(pod);
            world.wait(SECOND);
        }
        assert_eq!(Vec::from_iter(world.running("s").values().map(|node| rack_of(node))), wanted);
        assert_eq!(world.all(Kind::ComputeDomain).count(), 2);
    }
}

#[test]
fn a_replacement_waits_while_its_siblings_run_in_other_segments_than_their_subgroups() {
    let (mut world, (set, pods)) = (World::new(&[6]), split_in_twos(5));
    // Admitted with no regard to subgroups.
    for pod in &pods {
        world.create(pod.clone().with(json!({"metadata": {"annotations": {SUBGROUP_SIZE: null}}})));
    }
    world.wait(3 * SECOND);
    world.create(set);
    for pod in &pods {
        world.patch(Kind::Pod, pod.name(), json!({"metadata": {"annotations": {SUBGROUP_SIZE: "2"}}}));
    }
    world.wait(SECOND);
    let domains = |world: &World| {
        BTreeSet::from_iter(
            world.all(Kind::Pod).map(|pod| pod["metadata"]["labels"][label::DOMAIN].to_string()),
        )
        .len()
    };
    assert_eq!((world.running("s").len(), domains(&world)), (5, 3));

    world.delete(Kind::Pod, pods[3].name());
    world.wait(SECOND);
    world.create(pods[3].clone());
    world.wait(SECOND);
    let why = world.leader.why(pods[3].name());
    assert!(why.starts_with("Renumbered: ") && world.running("s").len() == 4, "{why}");

    delete_pods(&mut world, "s");
    pods.into_iter().for_each(|pod| world.create(pod));
    world.wait(5 * SECOND);
    assert_eq!((world.running("s").len(), domains(&world)), (5, 2));
}
