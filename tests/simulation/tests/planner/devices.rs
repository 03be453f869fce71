//! Pods that also claim other devices, such as RDMA NICs.

use crate::*;

const NICS: &str = "dra.net";

fn offer(world: &mut World, node: &str, rdma: &[bool]) {
    let device =
        |(number, rdma)| json!({"name": format!("nic{number}"), "attributes": {"rdma": {"bool": rdma}}});
    let spec = json!({"driver": NICS, "nodeName": node, "pool": {"name": node}, "devices": Vec::from_iter(rdma.iter().enumerate().map(device))});
    world.remove(Kind::ResourceSlice, node);
    world.create(object("resource.k8s.io/v1", "ResourceSlice", node).with(json!({"spec": spec})));
}

/// Each node has one NIC with RDMA and one without. The template `nic` asks for the first kind.
fn world_with_nics(racks: &[usize], request: Value) -> World {
    let mut world = World::new(racks);
    world.create(device_class(NICS));
    Vec::from_iter(world.nodes.keys().cloned())
        .iter()
        .for_each(|node| offer(&mut world, node, &[false, true]));
    let selector = json!({"cel": {"expression": "device.attributes['dra.net'].rdma"}});
    let request = json!({"name": "nic", "exactly": json!({"deviceClassName": NICS, "selectors": [selector]}).with(request)});
    let spec = json!({"spec": {"spec": {"devices": {"requests": [request]}}}});
    world.create(object("resource.k8s.io/v1", "ResourceClaimTemplate", "nic").with(spec));
    world
}

fn with_nic(gpus: u32) -> Value {
    with_claim(gpus, json!({"name": "nic", "resourceClaimTemplateName": "nic"}))
        .annotated(annotation::INDEX, 0)
}

#[test]
fn a_group_stays_gated_until_the_class_of_its_claim_exists() {
    let mut world = world_with_nics(&[2], json!({}));
    world.remove(Kind::DeviceClass, NICS);
    start(&mut world, job("a", 2, &with_nic(4)));
    assert_told(&world, "a-0", "MissingDeviceClass: its claim nic needs the DeviceClass dra.net");
    assert_eq!((world.held("").len(), world.running("a").len()), (0, 0));
    world.create(device_class(NICS));
    world.wait(SECOND);
    assert_eq!(world.running("a").len(), 2);
}

#[test]
fn a_group_takes_a_rack_whose_nodes_all_have_its_devices() {
    for lacking in [&[][..], &[false, false]] {
        let mut world = world_with_nics(&[2, 3], json!({}));
        offer(&mut world, "rack1-node2", lacking);
        start(&mut world, job("a", 2, &with_nic(4)));
        assert_eq!((racks(&world, "a"), world.running("a").len()), (vec![2], 2));
    }
}

#[test]
fn a_device_serves_one_pod_so_small_pods_spread_out() {
    let mut world = world_with_nics(&[2], json!({}));
    start(&mut world, job("a", 2, &with_nic(1)));
    assert_eq!(BTreeSet::from_iter(world.running("a").into_values()).len(), 2);
}

#[test]
fn a_device_that_another_pod_holds_is_waited_for() {
    let mut world = world_with_nics(&[1], json!({}));
    let result = json!({"request": "nic", "driver": NICS, "pool": "rack1-node1", "device": "nic1"});
    let held = json!({"spec": {}, "status": {"allocation": {"devices": {"results": [result]}}}});
    world.create(object("resource.k8s.io/v1", "ResourceClaim", "held").with(held));
    let holder = with_claim(0, json!({"name": "nic", "resourceClaimName": "held"}));
    world.create(pod("holder", &holder).with(json!({"spec": {"nodeName": "rack1-node1"}})));
    start(&mut world, job("a", 1, &with_nic(4)));
    assert_told(&world, "a-0", "(1 short of dra.net devices)");
    delete_pods(&mut world, "holder");
    assert_eq!(world.running("a").len(), 1);
}

#[test]
fn a_device_that_a_rule_taints_serves_only_claims_that_tolerate_that() {
    for (request, rack) in
        [(json!({}), 2), (json!({"tolerations": [{"key": "flaky", "operator": "Exists"}]}), 1)]
    {
        let mut world = world_with_nics(&[2, 3], request);
        let spec = json!({"deviceSelector": {"pool": "rack1-node1"}, "taint": {"key": "flaky", "effect": "NoSchedule"}});
        world.create(object("resource.k8s.io/v1", "DeviceTaintRule", "flaky").with(json!({"spec": spec})));
        start(&mut world, job("a", 2, &with_nic(4)));
        assert_eq!(racks(&world, "a"), [rack]);
    }
}

#[test]
fn a_device_that_all_nodes_reach_rules_out_none() {
    let mut world = world_with_nics(&[1], json!({}));
    world.patch(Kind::ResourceSlice, "rack1-node1", json!({"spec": {"nodeName": null, "allNodes": true}}));
    start(&mut world, job("a", 1, &with_nic(4)));
    assert_eq!(world.running("a").len(), 1);
}
