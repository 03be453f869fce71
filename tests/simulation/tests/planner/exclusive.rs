//! A replica that wants a topology domain to itself.

use crate::*;

#[test]
fn a_leader_is_put_where_its_workers_can_follow_it() {
    let (mut world, key) = (World::new(&[5]), "example.com/shelf");
    for (number, shelf) in [(1, "a"), (2, "a"), (3, "b"), (4, "b"), (5, "b")] {
        world.patch(Kind::Node, &node_name(1, number), json!({"metadata": {"labels": {key: shelf}}}));
    }
    let set = object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "s")
        .annotated("leaderworkerset.sigs.k8s.io/exclusive-topology", key)
        .with(json!({"spec": {"replicas": 1, "leaderWorkerTemplate": {"size": 3, "workerTemplate": indexed(0, 4)}}}));
    let labels = json!({"leaderworkerset.sigs.k8s.io/group-key": "first"});
    let mut pods = pods_of(&set).into_iter().map(|pod| pod.with(json!({"metadata": {"labels": labels}})));
    world.create(set);
    world.create(pods.next().unwrap().with(pod_affinity("podAffinity", key, json!({"matchLabels": labels}))));
    world.wait(SECOND);
    let leader = world.get(Kind::Node, world.running("s").values().next().unwrap()).unwrap();
    let selector = json!({key: leader["metadata"]["labels"][key]});
    pods.for_each(|pod| world.create(pod.with(json!({"spec": {"nodeSelector": selector}}))));
    world.wait(SECOND);
    assert_eq!(world.running("s").len(), 3);
}
