//! Replacing outdated daemons.

use crate::*;

fn with_daemons(racks: &[usize]) -> World {
    let mut world = World::new(racks);
    world.create(daemon_revision(1));
    for node in world.nodes.keys().cloned().collect::<Vec<_>>() {
        let mut plugin = daemon_pod(&node, 1).with(json!({"metadata": {"name": format!("plugin-{node}")}}));
        plugin["metadata"]["ownerReferences"][0]["name"] = json!("cliquet-plugin");
        [plugin, daemon_pod(&node, 1)].into_iter().for_each(|pod| world.create(pod));
    }
    world.wait(SECOND);
    world
}

fn without_daemon(world: &World) -> Vec<String> {
    world
        .nodes
        .keys()
        .filter(|node| world.get(Kind::Pod, &format!("daemon-{node}")).is_none())
        .cloned()
        .collect()
}

/// Does what the DaemonSet controller would, until no daemon is missing. It returns how many it made.
fn recreate(world: &mut World, revision: usize, patch: &Value) -> usize {
    world.wait(SECOND);
    let missing = without_daemon(world);
    missing.iter().for_each(|node| world.create(daemon_pod(node, revision).with(patch.clone())));
    missing.len() + if missing.is_empty() { 0 } else { recreate(world, revision, patch) }
}

#[test]
fn a_broken_daemon_costs_two_nodes_and_a_rollback_brings_them_back() {
    let mut world = with_daemons(&[4, 4]);
    world.create(daemon_revision(2));
    assert_eq!(recreate(&mut world, 2, &json!({"status": {"phase": "Pending"}})), 2);
    world.patch(Kind::ControllerRevision, "daemon-1", json!({"revision": 3}));
    assert_eq!(recreate(&mut world, 1, &json!({})), 2);
}

#[test]
fn invariant_6_a_daemon_is_replaced_after_its_job_and_before_the_next_in_the_queue() {
    let mut world = with_daemons(&[2]);
    start(&mut world, group("first", 2));
    start(&mut world, group("next", 2));
    world.create(daemon_revision(2));
    assert_eq!(recreate(&mut world, 2, &json!({})), 0);
    end(&mut world, "first");
    assert_eq!((without_daemon(&world).len(), world.running("next").len()), (2, 0));
    assert!(
        world.leader.why("next-0").contains("2 having the daemon replaced"),
        "{}",
        world.leader.why("next-0")
    );
    assert_eq!(recreate(&mut world, 2, &json!({})), 2);
    assert_eq!(world.running("next").len(), 2);
}

#[test]
fn nodes_with_a_fault_of_their_own_or_without_our_daemon_sets_do_not_use_up_the_canaries() {
    let mut world = with_daemons(&[8]);
    for (sick, dropped) in [("rack1-node1", "rack1-node3"), ("rack1-node2", "rack1-node4")] {
        world.patch(Kind::Pod, &format!("daemon-{sick}"), json!({"metadata": {"labels": {"controller-revision-hash": "2"}}, "status": {"conditions": null}}));
        world.nodes.remove(sick);
        world.patch(Kind::FabricNode, sick, json!({"status": {"imex": {"state": "Failed"}}}));
        world.nodes.remove(dropped);
        ["daemon", "plugin"].iter().for_each(|name| world.remove(Kind::Pod, &format!("{name}-{dropped}")));
    }
    world.create(daemon_revision(2));
    assert_eq!(recreate(&mut world, 2, &json!({})), 4);
}

#[test]
fn an_outdated_daemon_that_cannot_start_is_replaced_although_a_pod_holds_its_node() {
    let mut world = with_daemons(&[1]);
    start(&mut world, group("g", 1));
    let container = json!({"name": "daemon", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    world.patch(
        Kind::Pod,
        "daemon-rack1-node1",
        json!({"status": {"conditions": null, "containerStatuses": [container]}}),
    );
    assert_eq!(recreate(&mut world, 1, &json!({})), 0);
    world.create(daemon_revision(2));
    assert_eq!(recreate(&mut world, 2, &json!({})), 1);
}

#[test]
fn a_node_that_goes_over_to_the_hosts_imex_waits_for_no_new_daemon() {
    let mut world = with_daemons(&[2]);
    let set_aside =
        |world: &World| world.get(Kind::Clique, &clique_id(1)).unwrap()["spec"]["upgrading"].items().len();
    world.create(daemon_revision(2));
    world.wait(SECOND);
    ["daemon-1", "daemon-2"].iter().for_each(|name| world.remove(Kind::ControllerRevision, name));
    world.wait(SECOND);
    assert_eq!(set_aside(&world), 2);
    world.nodes.remove("rack1-node1");
    world.patch(Kind::FabricNode, "rack1-node1", json!({"status": {"imex": {"host_managed": true}}}));
    world.wait(SECOND);
    assert_eq!(set_aside(&world), 1);
}

#[test]
fn a_daemon_that_a_job_keeps_counts_as_updated_but_is_still_replaced_unless_rolled_back_to() {
    let mut world = with_daemons(&[1]);
    let labels =
        |world: &World| world.get(Kind::Pod, "daemon-rack1-node1").unwrap()["metadata"]["labels"].clone();
    start(&mut world, group("g", 1));
    for (revision, number, outdated) in [(2, 2, json!("1")), (1, 3, Value::Null), (4, 4, json!("1"))] {
        world.remove(Kind::ControllerRevision, &format!("daemon-{revision}"));
        world.create(daemon_revision(revision).with(json!({"revision": number})));
        assert_eq!(recreate(&mut world, revision, &json!({})), 0);
        let wanted = json!({"controller-revision-hash": revision.to_string()});
        assert_eq!(labels(&world), wanted.with(json!({"cliquet.dev/outdated-revision": outdated})));
    }
    end(&mut world, "g");
    assert_eq!(recreate(&mut world, 4, &json!({})), 1);
}

#[test]
fn the_daemon_of_a_node_that_has_yet_to_find_its_clique_does_not_hold_an_upgrade_up() {
    let (mut world, node) = (with_daemons(&[2]), "rack1-node1");
    world.nodes.remove(node);
    world.patch(Kind::FabricNode, node, json!({"status": {"clique": "", "fabric": {"state": "Unknown"}}}));
    world.create(daemon_revision(2));
    recreate(&mut world, 2, &json!({}));
    let daemon = world.get(Kind::Pod, "daemon-rack1-node1").unwrap();
    assert_eq!(daemon["metadata"]["labels"]["controller-revision-hash"], "2");
}
