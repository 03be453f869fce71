//! All or nothing after the release, and what is said of a group that is not whole.

use cliquet_simulation::world::Leader;

use crate::*;

/// The first Pod of two runs, and a plain one has taken the node that is reserved for the second.
fn intruded(racks: &[usize], priority: i32) -> (World, Value) {
    let set = ranked("a", 2, priority).with(json!({"spec": {"podManagementPolicy": "OrderedReady"}}));
    let mut world = World::new(racks);
    world.create(set.clone());
    world.create(pods_of(&set).remove(0));
    world.wait(SECOND);
    assert_eq!(world.tainted(), ["rack1-node2"]);
    occupy(&mut world, "rack1-node2", 4);
    world.wait(SECOND);
    let told = &world.leader.events[&("a-0".to_owned(), Topic::Reservation)];
    assert!(told.starts_with("ReservationTaken") && told.contains("rack1-node2"), "{told}");
    (world, set)
}

fn add_pod(world: &mut World, set: &Value, ordinal: usize) {
    world.create(pods_of(set).remove(ordinal));
    world.wait(SECOND);
}

#[test]
fn a_reserved_node_that_is_taken_is_replaced_by_another_of_its_rack() {
    let (world, _) = intruded(&[3], 0);
    assert_eq!(
        (world.held(""), world.tainted()),
        (vec!["rack1-node1".to_owned(), "rack1-node3".to_owned()], vec!["rack1-node3"])
    );
}

#[test]
fn with_no_other_the_taint_stays_and_a_lower_priority_gives_way() {
    let (mut world, set) = intruded(&[2], 5);
    assert_eq!(world.tainted(), ["rack1-node2"]);
    add_pod(&mut world, &set, 1);
    assert_eq!((evicted(&world), world.running("a").len()), (vec!["plain-rack1-node2"], 2));
}

#[test]
fn invariant_12_a_group_that_was_never_whole_starts_afresh_once_another_rack_is_reserved() {
    let (mut world, set) = intruded(&[2, 2], 0);
    world.patch(Kind::Pod, "a-0", json!({"metadata": {"annotations": {LINGER: ""}}}));
    add_pod(&mut world, &set, 1);
    world.refused = Some(Kind::Node);
    world.wait(2 * MINUTE);
    assert!(evicted(&world).is_empty());
    world.refused = None;
    start(&mut world, group("later", 2));
    assert_eq!((evicted(&world), world.running("later").len()), (vec!["a-0"], 0));
    stop_lingering(&mut world, "a-0");
    world.wait(SECOND);
    add_pod(&mut world, &set, 0);
    assert_eq!((racks(&world, "a"), world.running("a").len(), world.tainted().len()), (vec![2], 2, 0));
}

#[test]
fn invariant_12_a_group_stays_if_it_has_been_whole_or_the_leader_cannot_know() {
    let (mut world, set) = intruded(&[2, 2], 0);
    world.leader = Leader::elected(&world);
    add_pod(&mut world, &set, 1);
    world.wait(20 * MINUTE);
    assert!(evicted(&world).is_empty());

    let mut world = World::new(&[2, 2]);
    start(&mut world, set.clone());
    world.patch(Kind::Node, "rack1-node2", json!({"spec": {"unschedulable": true}}));
    delete_pods(&mut world, "a-1");
    add_pod(&mut world, &set, 1);
    world.wait(20 * MINUTE);
    assert!(evicted(&world).is_empty());
}

#[test]
fn a_group_that_lacks_a_pod_is_neither_ready_nor_connected_and_nor_is_its_gang_ready() {
    let (mut world, workload) = (World::new(&[2, 2]), gang("a", 4, 2));
    start(&mut world, workload.clone());
    let sorted =
        |world: &World, kind| BTreeSet::from_iter(conditions(world, kind)).into_iter().collect::<Vec<_>>();
    assert_eq!(sorted(&world, "Ready"), ["True Ready"]);
    let node = world.running("a")["a-3"].clone();
    delete_pods(&mut world, "a-3");
    assert_eq!(sorted(&world, "Ready"), ["False PartialGang", "False TooFewPods"]);
    assert_eq!(sorted(&world, "PeersConnected"), ["False TooFewPods", "True PeersConnected"]);
    assert_eq!(world.leader.snapshot.domain_counts(), (0, 2));

    world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": true}}));
    add_pod(&mut world, &workload, 3);
    assert_eq!(sorted(&world, "Ready"), ["False CliqueShort", "False PartialGang"]);
    world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": null}}));
    world.wait(SECOND);
    assert_eq!(sorted(&world, "Ready"), ["True Ready"]);
}

#[test]
fn a_group_stays_ready_while_its_pods_succeed_one_by_one() {
    let mut world = World::new(&[2, 2]);
    start(&mut world, gang("a", 4, 2));
    world.patch(Kind::Pod, "a-3", json!({"status": {"phase": "Succeeded"}}));
    world.wait(10 * SECOND);
    assert_eq!(conditions(&world, "Ready"), ["True Ready"; 2]);
}

#[test]
fn pods_whose_gate_someone_takes_off_still_start_whole_in_one_rack() {
    let mut world = World::new(&[2, 2]);
    ["rack1-node1", "rack2-node1"].iter().for_each(|node| occupy(&mut world, node, 4));
    start(&mut world, group("a", 2));
    ["a-0", "a-1"]
        .iter()
        .for_each(|pod| world.patch(Kind::Pod, pod, json!({"spec": {"schedulingGates": null}})));
    world.wait(MINUTE);
    assert_told(&world, "a-0", "NoRoom");
    delete_pods(&mut world, "plain-rack2");
    assert_eq!((racks(&world, "a"), conditions(&world, "Ready")), (vec![2], vec!["True Ready".to_owned()]));
    let at = |wanted| world.leader.written.iter().position(|(purpose, _)| *purpose == wanted).unwrap();
    assert!(at(Purpose::ReleasePod) < at(Purpose::AllocateClaim));
    assert_eq!(
        world.get(Kind::Pod, "a-1").unwrap()["metadata"]["annotations"][annotation::SEGMENT_RANK],
        "1"
    );
}

#[test]
fn pods_that_their_author_has_put_in_two_racks_are_not_called_connected() {
    let mut world = World::new(&[1, 1]);
    for node in ["rack1-node1", "rack2-node1"] {
        world.create(pod(node, &indexed(0, 4)).with(json!({"spec": {"nodeName": node}})));
    }
    world.wait(SECOND);
    assert_eq!(
        [conditions(&world, "Ready"), conditions(&world, "PeersConnected")].concat(),
        ["False SecondClique"; 2]
    );
}

#[test]
fn a_replacement_waits_while_its_siblings_run_under_a_deleted_domain() {
    let (mut world, set) = (World::new(&[2, 2]), group("a", 2));
    start(&mut world, set.clone());
    let name = world.all(Kind::ComputeDomain).next().unwrap().name().to_owned();
    world.remove(Kind::ComputeDomain, &name);
    delete_pods(&mut world, "a-1");
    add_pod(&mut world, &set, 1);
    world.wait(MINUTE);
    assert_told(&world, "a-1", "DomainDeleted: the ComputeDomain was deleted under a-0");
    assert_eq!(
        (world.running("a").len(), conditions(&world, "Ready")),
        (1, vec!["False DomainDeleted".to_owned()])
    );
    delete_pods(&mut world, "a");
    (0..2).for_each(|ordinal| add_pod(&mut world, &set, ordinal));
    assert_eq!((racks(&world, "a").len(), conditions(&world, "Ready")), (1, vec!["True Ready".to_owned()]));
}

#[test]
fn invariant_12_nothing_is_evicted_for_a_rack_that_holds_only_the_pods_that_exist() {
    let (mut world, set) =
        (World::new(&[3, 2]), group("a", 3).with(json!({"spec": {"podManagementPolicy": "OrderedReady"}})));
    world.create(set.clone());
    add_pod(&mut world, &set, 0);
    ["rack1-node2", "rack1-node3"].iter().for_each(|node| occupy(&mut world, node, 4));
    add_pod(&mut world, &set, 1);
    world.wait(120 * MINUTE);
    assert!(evicted(&world).is_empty());
}

#[test]
fn invariant_12_a_group_that_has_settled_below_its_stated_size_stays() {
    let set = with_template(group("a", 2), json!({"metadata": {"annotations": {annotation::SIZE: "3"}}}));
    let mut world = World::new(&[3, 4]);
    start(&mut world, set.clone());
    world.wait(10 * MINUTE);
    ["rack1-node2", "rack1-node3"]
        .iter()
        .for_each(|node| world.patch(Kind::Node, node, json!({"spec": {"unschedulable": true}})));
    delete_pods(&mut world, "a-1");
    add_pod(&mut world, &set, 1);
    world.wait(20 * MINUTE);
    assert!(evicted(&world).is_empty());
}

#[test]
fn a_gang_whose_second_segment_never_gets_pods_is_not_ready_after_its_reservation_either() {
    let (mut world, workload) = (World::new(&[1, 1]), gang("a", 2, 1));
    world.create(workload.clone());
    add_pod(&mut world, &workload, 0);
    world.wait(20 * MINUTE);
    assert_eq!(conditions(&world, "Ready"), ["False PartialGang"]);
}

#[test]
fn a_gang_is_not_ready_while_the_ledger_has_no_place_for_a_released_pods_node() {
    let mut world = World::new(&[1, 1]);
    start(&mut world, gang("a", 2, 1));
    world.nodes.remove("rack1-node1");
    world.patch(Kind::FabricNode, "rack1-node1", json!({"status": {"unlisted": ["another"]}}));
    world.patch(Kind::Clique, &clique_id(1), json!({"spec": {"domains": []}}));
    world.wait(10 * SECOND);
    assert!(conditions(&world, "Ready").contains(&"False PartialGang".to_owned()));
}
