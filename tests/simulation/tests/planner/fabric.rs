//! A Pod that asks for NVLink starts in its group's clique, with its channel, on a node that keeps it from others.

use cliquet_api::names::label;
use cliquet_api::resources::Isolation;
use cliquet_planner::Settings;

use crate::peers::bind;
use crate::*;

fn condition(world: &World, domain: &str, kind: &str) -> String {
    let all = world.get(Kind::ComputeDomain, domain).unwrap()["status"]["conditions"].items();
    let found = all.iter().find(|it| it["type"] == kind).unwrap();
    format!("{} {}", found["status"].text(), found["reason"].text())
}

fn by_scheduler() -> Value {
    indexed(0, 4).annotated(annotation::PLACEMENT, "scheduler")
}

fn take_off_fabric(world: &mut World, node: &str) {
    world.nodes.remove(node);
    let status = json!({"clique": "", "fabric": {"state": "Absent"}});
    world.patch(Kind::FabricNode, node, json!({"status": status}));
    world.wait(SECOND);
}

fn clique_label<'w>(world: &'w World, node: &str) -> &'w str {
    world.get(Kind::Node, node).unwrap()["metadata"]["labels"][label::CLIQUE].text()
}

#[test]
fn a_clique_label_that_the_hardware_contradicts_is_corrected_with_no_fight() {
    let (mut world, node) = (World::new(&[2, 1]), "rack1-node1");
    let mislabel = |world: &mut World| {
        world.patch(Kind::Node, node, json!({"metadata": {"labels": {label::CLIQUE: clique_id(2)}}}));
        world.wait(MINUTE);
    };
    mislabel(&mut world);
    assert_eq!(clique_label(&world, node), clique_id(1));
    world.leader = Leader::elected(&world);
    mislabel(&mut world);
    assert_eq!(clique_label(&world, node), clique_id(2));
    let told = |world: &World| world.leader.events.values().any(|it| it.starts_with("WrongCliqueLabel"));
    assert!(told(&world));
    world.wait(10 * MINUTE);
    world.leader.touch_all();
    world.settle();
    assert_eq!(clique_label(&world, node), clique_id(1));
    take_off_fabric(&mut world, "rack1-node2");
    assert_eq!(clique_label(&world, "rack1-node2"), "");
}

#[test]
fn a_pod_that_the_scheduler_sends_to_a_second_clique_does_not_start() {
    let mut world = World::new(&[2, 2]);
    for (name, node) in [("a", "rack1-node1"), ("b", "rack2-node1"), ("c", "rack1-node2")] {
        bind(&mut world, pod(name, &by_scheduler()), "nvlink-0", node);
    }
    assert_eq!(world.held("nvlink-0"), ["rack1-node1", "rack1-node2"]);
    assert!(world.leader.why("b").starts_with("SecondClique"), "{}", world.leader.why("b"));
    assert_eq!(condition(&world, "nvlink-0", "Placed"), "False SecondClique");
    ["a", "c"].into_iter().for_each(|name| end(&mut world, name));
    assert_eq!(racks(&world, ""), [2]);
}

#[test]
fn of_two_pods_that_the_scheduler_binds_at_once_in_two_cliques_one_starts() {
    let mut world = World::new(&[1, 1]);
    world.refused = Some(Kind::Clique);
    for (name, node) in [("a", "rack1-node1"), ("b", "rack2-node1")] {
        bind(&mut world, pod(name, &by_scheduler()), "nvlink-0", node);
    }
    world.refused = None;
    world.wait(MINUTE);
    assert_eq!((world.running("").len(), world.held("").len()), (1, 1));
}

#[test]
fn off_the_fabric_an_annotated_pod_waits_with_the_cause() {
    let (mut world, node) = (World::new(&[2]), "rack1-node1");
    take_off_fabric(&mut world, node);
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true});
    let there = node_affinity(json!([{"matchFields": [cliquet_api::claims::node_pin(node)]}]));
    world.create(
        pod("agent", &indexed(1, 1)).with(there).with(json!({"metadata": {"ownerReferences": [owner]}})),
    );
    world.create(pod("named", &indexed(2, 1)).with(json!({"spec": {"nodeName": node}})));
    world.wait(10 * MINUTE);
    for (name, domain) in [("agent", "nvlink-1"), ("named", "nvlink-2")] {
        assert!(world.leader.why(name).contains("has no NVLink fabric"), "{}", world.leader.why(name));
        assert_eq!(condition(&world, domain, "Ready"), "False NoFabric");
    }
    assert!(world.all(Kind::ResourceClaim).all(|claim| claim["status"]["allocation"].is_null()));
}

#[test]
fn off_the_fabric_a_hand_written_domain_is_ready_and_says_that_it_has_none() {
    let mut world = World::new(&[2]);
    take_off_fabric(&mut world, "rack1-node1");
    world.create(hand_written("mine", 1, "Single"));
    bind(&mut world, pod("a", &plain(4)), "mine", "rack1-node1");
    let conditions = ["Ready", "IMEXReady", "PeersConnected"].map(|kind| condition(&world, "mine", kind));
    assert_eq!(conditions, ["True NoFabric", "False NoFabric", "False NoFabric"]);
}

#[test]
fn a_node_that_hands_out_channels_keeps_its_domain_and_takes_no_other() {
    let (mut world, setting) = (World::new(&[3]), "ignore-imex-channel-requests");
    start(&mut world, group("old", 2));
    for node in ["rack1-node1", "rack1-node2", "rack1-node3"] {
        world.patch(Kind::FabricNode, node, json!({"status": {"channelLeak": format!("set {setting}")}}));
    }
    world.delete(Kind::Pod, "old-0");
    world.settle();
    world.create(pods_of(&group("old", 2)).remove(0));
    start(&mut world, group("new", 1));
    world.create(pod("named", &indexed(2, 1)).with(json!({"spec": {"nodeName": "rack1-node3"}})));
    world.wait(SECOND);
    assert_eq!(Vec::from_iter(world.running("").into_keys()), ["old-0", "old-1"]);
    let of_node = &world.leader.events[&("rack1-node3".to_owned(), Topic::Fault)];
    for told in [world.leader.why("new-0"), world.leader.why("named"), of_node] {
        assert!(told.contains(setting), "{told}");
    }
}

#[test]
fn the_address_of_a_daemon_that_has_gone_is_no_longer_a_members() {
    let (mut world, node) = (World::new(&[1]), "rack1-node1");
    world.create(daemon_revision(1));
    world.create(daemon_pod(node, 1).with(json!({"status": {"podIP": format!("address-of-{node}")}})));
    start(&mut world, group("g", 1));
    let address = |world: &World| world.ledger(&clique_id(1)).domains[0].members[0].address.clone();
    // A daemon that only hangs keeps its place.
    world.nodes.remove(node);
    world.patch(Kind::FabricNode, node, json!({"status": {"address": ""}}));
    world.wait(SECOND);
    assert_eq!(address(&world), format!("address-of-{node}"));
    world.remove(Kind::Pod, &format!("daemon-{node}"));
    world.wait(SECOND);
    assert_eq!(address(&world), "");
}

#[test]
fn a_node_whose_runtime_would_drop_the_channel_takes_no_domain() {
    for (runtime, setting, starts) in [
        ("containerd://1.7.27", Value::Null, false),
        ("containerd://1.7.27", json!(true), true),
        ("containerd://2.1.4", json!(false), false),
        ("containerd://2.1.4", Value::Null, true),
        ("cri-o://1.34.1", json!(false), true),
    ] {
        let (mut world, node) = (World::new(&[1]), "rack1-node1");
        world.patch(Kind::Node, node, json!({"status": {"nodeInfo": {"containerRuntimeVersion": runtime}}}));
        world.patch(Kind::FabricNode, node, json!({"status": {"driver": {"containerdCdi": setting}}}));
        start(&mut world, group("g", 1));
        assert_eq!(world.running("g").len(), usize::from(starts), "{runtime} {setting}");
        assert_eq!(world.leader.why("g-0").contains("CDI"), !starts);
    }
}

#[test]
fn a_node_that_hands_out_channels_leaves_the_shared_imex_domain_until_it_stops() {
    let settings = Settings { isolation: Isolation::Channel, ..Settings::default() };
    let (mut world, node) = (World::with_settings(&[2], settings), "rack1-node1");
    for (leak, is_member) in [(json!("set it"), false), (Value::Null, true)] {
        world.patch(Kind::FabricNode, node, json!({"status": {"channelLeak": leak}}));
        world.wait(SECOND);
        assert_eq!(world.ledger(&clique_id(1)).imex_of(node).is_some(), is_member);
    }
}

#[test]
fn a_pod_that_its_scheduler_places_does_not_start_in_a_segment_of_another_numbering() {
    let set = stateful_set("s", 4, &by_scheduler().annotated(annotation::SEGMENT_SIZE, 2))
        .with(json!({"spec": {"ordinals": {"start": 1}}}));
    let (mut world, pods) = (World::new(&[3]), pods_of(&set));
    // With no owner to read they are split from 0, into {1} {2, 3} {4}.
    let admitted = |world: &mut World, pod: &Value| {
        world.create(pod.clone());
        let domain =
            world.get(Kind::Pod, pod.name()).unwrap()["metadata"]["labels"][label::DOMAIN].text().to_owned();
        world.remove(Kind::Pod, pod.name());
        domain
    };
    let domain = admitted(&mut world, &pods[1]);
    bind(&mut world, pods[1].clone(), &domain, "rack1-node1");
    world.create(set);
    let domain = admitted(&mut world, &pods[2]);
    bind(&mut world, pods[2].clone(), &domain, "rack1-node2");
    assert!(world.leader.why("s-3").starts_with("Renumbered"), "{}", world.leader.why("s-3"));
    assert_eq!(world.running("s").len(), 1);
}
