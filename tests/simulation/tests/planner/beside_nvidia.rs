//! Placing annotated Pods while NVIDIA's driver serves the nodes, and changing the driver.

use cliquet_api::names::{NVIDIA_DAEMON_CLASS, TEMPLATE_CLASS};
use cliquet_api::reason::Reason;
use cliquet_planner::report::ailments::ailing_groups;

use crate::*;

fn beside_nvidia(racks: &[usize]) -> World {
    World::with_settings(racks, Settings { driver: Driver::Nvidia, ..Settings::default() })
}

#[test]
fn a_gang_gets_domains_and_reservations_and_no_imex_member_or_status_and_leaves_nothing() {
    let mut world = beside_nvidia(&[2, 2]);
    start(&mut world, gang("g", 4, 2));
    assert!(
        world.groups().values().all(|nodes| nodes.len() == 2 && rack_of(&nodes[0]) == rack_of(&nodes[1]))
    );
    assert_eq!((world.groups().len(), world.held("").len()), (2, 4));
    assert!(world.all(Kind::Clique).all(|it| it["spec"]["domains"].items().is_empty()));
    assert!(world.all(Kind::ComputeDomain).all(|it| it["status"].is_null()));
    end(&mut world, "g");
    world.wait(MINUTE);
    let left = [Kind::ComputeDomain, Kind::ResourceClaim, Kind::ResourceClaimTemplate, Kind::Gang]
        .map(|it| world.all(it).count());
    assert_eq!((left, world.held("").len(), world.tainted().len()), ([0; 4], 0, 0));
}

#[test]
fn each_pod_takes_a_node_however_small_it_is() {
    let mut world = beside_nvidia(&[2]);
    let small = indexed(0, 1).annotated(annotation::SCOPE, "workload");
    start(&mut world, stateful_set("three", 3, &small));
    assert_told(&world, "three-0", "TooLarge");
    start(&mut world, stateful_set("two", 2, &small));
    assert_eq!(BTreeSet::from_iter(world.running("two").into_values()).len(), 2);
}

#[test]
fn a_node_is_free_only_when_nvidias_label_is_gone_and_a_leaked_label_goes_with_its_domain() {
    for is_leaked in [false, true] {
        let mut world = beside_nvidia(&[1]);
        start(&mut world, group("old", 1));
        let uid = world.get(Kind::Pod, "old-0").unwrap()["metadata"]["uid"].text().to_owned();
        start(&mut world, group("new", 1));
        world.delete_workload(&group("old", 1));
        world.remove(Kind::Pod, "old-0");
        world.wait(MINUTE);
        assert_told(&world, "new-0", "RoomComing");
        match is_leaked {
            true => world.wait(5 * MINUTE),
            false => world.unprepare("rack1-node1", &uid),
        }
        world.wait(SECOND);
        assert_eq!(world.get(Kind::Pod, "new-0").unwrap()["spec"]["nodeName"], "rack1-node1");
    }
}

#[test]
fn a_node_without_nvidias_plugin_takes_no_pod() {
    let mut world = beside_nvidia(&[2]);
    world.remove(Kind::ChannelSlice, "rack1-node2");
    start(&mut world, group("g", 2));
    assert_told(&world, "g-0", "NVIDIA's plugin");
    world.start_nvidia_plugin("rack1-node2");
    world.wait(SECOND);
    assert_eq!(world.running("g").len(), 2);
}

#[test]
fn a_group_moves_from_a_failed_node() {
    let mut world = beside_nvidia(&[2, 2]);
    let set = annotate(group("g", 2), annotation::RECOVERY, "move");
    start(&mut world, set.clone());
    let node = world.running("g")["g-0"].clone();
    world.patch(Kind::Node, &node, node_conditions(true, &["GpuNvlinkWatch"]));
    run_for(&mut world, &set, 10 * MINUTE);
    assert_eq!((racks(&world, "g"), world.running("g").len()), (vec![3 - rack_of(&node)], 2));
}

#[test]
fn while_nvidias_half_is_off_nothing_is_written_and_pods_are_told_why() {
    let mut world = beside_nvidia(&[1]);
    [TEMPLATE_CLASS, NVIDIA_DAEMON_CLASS].iter().for_each(|name| world.remove(Kind::DeviceClass, name));
    world.submit(group("g", 1));
    let before = world.version();
    world.wait(MINUTE);
    assert_eq!(world.version(), before);
    assert_told(&world, "g-0", "DriverOff");
    world.turn_nvidia_on();
    world.wait(SECOND);
    assert_eq!(world.running("g").len(), 1);
}

#[test]
fn a_job_that_was_placed_beside_nvidia_runs_on_under_our_driver_and_its_replacement_is_listed_with_its_cure()
{
    let mut world = beside_nvidia(&[3]);
    let set = group("g", 2);
    start(&mut world, set.clone());
    let before = world.running("g");
    [TEMPLATE_CLASS, NVIDIA_DAEMON_CLASS].iter().for_each(|name| world.remove(Kind::DeviceClass, name));
    world.settings.driver = Driver::Cliquet;
    (1..=3).for_each(|number| world.start_our_plugin(&node_name(1, number)));
    world.leader = Leader::elected(&world);
    world.wait(10 * MINUTE);
    assert_eq!((world.running("g"), evicted(&world).len(), world.held("").len()), (before, 0, 0));
    assert!(world.all(Kind::Clique).all(|it| it["spec"]["reservations"].is_null()));

    world.delete(Kind::Pod, "g-1");
    run_for(&mut world, &set, 10 * SECOND);
    assert_told(&world, "g-1", "Migrating");
    let overview = cliquet_planner::report::overview::Overview::of(&world.leader.snapshot, &world.settings);
    let ailing = ailing_groups(&world.leader.snapshot, &world.settings);
    assert!(
        json!(overview.queue).to_string().contains("Migrating")
            || ailing.iter().any(|it| it.reason == Reason::Migrating)
    );
    delete_pods(&mut world, "g");
    run_for(&mut world, &set, 10 * SECOND);
    assert_eq!((world.running("g").len(), world.held("").len()), (2, 2));
}

/// `RECORD=1 ./dev test nvidia` writes it.
#[test]
fn the_model_of_nvidias_driver_makes_what_the_real_one_was_recorded_to() {
    let recorded: Vec<Value> =
        serde_saphyr::from_multiple(&std::fs::read_to_string("fixtures/nvidia.yaml").unwrap()).unwrap();
    let mut world = beside_nvidia(&[1]);
    start(&mut world, group("g", 1));
    let read = [
        (Kind::ComputeDomain, &["/metadata/finalizers"][..]),
        (
            Kind::ResourceClaimTemplate,
            &[
                "/metadata/labels",
                "/metadata/finalizers",
                "/spec/spec/devices/config",
                "/spec/spec/devices/requests/0/exactly/deviceClassName",
            ],
        ),
        (Kind::ResourceClaim, &["/spec/devices/config", "/status/allocation/devices/results/0/device"]),
        (Kind::ChannelSlice, &["/spec/driver"]),
        (Kind::Node, &["/metadata/labels/resource.nvidia.com~1computeDomain"]),
    ];
    let uids =
        [&recorded[0], world.all(Kind::ComputeDomain).next().unwrap()].map(|it| it["metadata"]["uid"].text());
    assert_eq!(recorded.len(), read.len());
    for (real, (kind, fields)) in recorded.iter().zip(read) {
        for field in fields {
            let [real, model] =
                [real, world.all(kind).next().unwrap()].map(|it| it.pointer(field).expect(field).to_string());
            assert_eq!(real.replace(uids[0], uids[1]), model, "{kind:?} {field}");
        }
    }
}
