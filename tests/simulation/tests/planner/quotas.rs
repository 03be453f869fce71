//! A namespace's domains close no more nodes than its GPU quota comes to.

use cliquet_api::resources::Isolation;
use cliquet_planner::Settings;

use crate::*;

fn lone_pods(world: &mut World, gpus: u32, is_bound: bool) {
    for index in 1..=4 {
        let template =
            indexed(index, gpus).annotated(annotation::CONTAINERS, "main").annotated(annotation::SIZE, 1);
        let node = is_bound.then(|| node_name(1, index));
        world.create(pod(&format!("p{index}"), &template).with(json!({"spec": {"nodeName": node}})));
    }
    world.wait(20 * MINUTE);
}

#[test]
fn domains_beyond_the_quota_wait_and_hold_nothing_whoever_chose_their_nodes() {
    for (quota, gpus, nodes) in [(0, 0, 0), (4, 1, 1), (5, 1, 2)] {
        for is_bound in [false, true] {
            let mut world = World::new(&[4]);
            set_quota(&mut world, quota, 4 * gpus);
            lone_pods(&mut world, gpus, is_bound);
            assert_eq!(
                (world.held("").len(), world.running("p").len(), world.tainted().len()),
                (nodes, nodes, 0)
            );
            assert_told(&world, "p4", "NodeQuota: its namespace's domains would have");
            set_quota(&mut world, 16, 4 * gpus);
            world.wait(SECOND);
            assert_eq!(world.running("p").len(), 4);
        }
    }
}

#[test]
fn shared_nodes_are_closed_to_nobody_and_do_not_count() {
    let mut world =
        World::with_settings(&[4], Settings { isolation: Isolation::Channel, ..Settings::default() });
    set_quota(&mut world, 4, 4);
    lone_pods(&mut world, 1, true);
    assert_eq!(world.running("p").len(), 4);
}

#[test]
fn a_gang_beyond_the_quota_evicts_nobody() {
    let mut world = World::new(&[1, 1]);
    occupy(&mut world, "rack1-node1", 4);
    set_quota(&mut world, 4, 2);
    let template =
        indexed(0, 1).annotated(annotation::SEGMENT_SIZE, 1).with(json!({"spec": {"priority": 5}}));
    start(&mut world, job("a", 2, &template));
    world.wait(MINUTE);
    assert_eq!((evicted(&world).len(), world.held("").len()), (0, 0));
    assert_told(&world, "a-0", "NodeQuota");
}

#[test]
fn a_group_that_uses_its_whole_quota_still_gets_a_spare() {
    let (mut world, workload) = (World::new(&[3]), group("a", 2));
    set_quota(&mut world, 8, 8);
    start(&mut world, workload.clone());
    let node = world.running("a")["a-1"].clone();
    world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": true}}));
    delete_pods(&mut world, "a-1");
    world.create(pods_of(&workload).remove(1));
    world.wait(SECOND);
    assert_eq!(world.running("a").len(), 2);
}

#[test]
fn a_group_whose_claims_a_quota_refuses_holds_no_node() {
    let (mut world, channels) =
        (World::new(&[2]), "compute-domain-default-channel.nvidia.com.deviceclass.resource.k8s.io/devices");
    world.create(object("v1", "ResourceQuota", "q").with(json!({"status": {"hard": {channels: "1"}}})));
    world.refused = Some(Kind::ResourceClaim);
    start(&mut world, group("a", 2));
    world.wait(MINUTE);
    assert_eq!(world.held(""), [""; 0]);
    assert_told(&world, "a-0", "QuotaShort: the ResourceQuota q has too little compute-domain");
}
