//! Where Kueue has chosen the nodes, Cliquet gives domains and channels, and does not fight it.

use cliquet_api::names::label;

use crate::*;

/// As Kueue's topology-aware scheduling leaves a Pod that it has let go.
pub fn assigned(template: Value, node: &str) -> Value {
    let template = template.annotated("kueue.x-k8s.io/podset-required-topology", label::CLIQUE);
    template.with(json!({"spec": {"nodeSelector": {label::HOSTNAME: node}}}))
}

/// The Pod with this ordinal of a group `name`, on a node of rack 1.
fn member(name: &str, size: usize, gpus: u32, ordinal: usize, node: usize) -> Value {
    let template = indexed(0, gpus).annotated(annotation::SCOPE, "workload");
    assigned(pods_of(&stateful_set(name, size, &template)).swap_remove(ordinal), &node_name(1, node))
        .annotated(annotation::SIZE, size)
}

fn has_ever_tainted(world: &World) -> bool {
    world.leader.written.iter().any(|(purpose, _)| *purpose == Purpose::TaintNode)
}

#[test]
fn a_pod_that_is_retried_finds_its_node_held_and_untainted() {
    let mut world = World::new(&[3]);
    (0..3).for_each(|ordinal| world.create(member("job", 3, 4, ordinal, ordinal + 1)));
    world.wait(SECOND);
    world.delete(Kind::Pod, "job-1");
    start(&mut world, group("other", 1));
    world.wait(10 * SECOND);
    world.create(member("job", 3, 4, 1, 2));
    world.wait(SECOND);
    assert_eq!((world.running("job").len(), world.running("other").len()), (3, 0));
    assert!(!has_ever_tainted(&world));
}

#[test]
fn no_node_is_taken_for_pods_whose_nodes_kueue_has_yet_to_name() {
    let mut world = World::new(&[6]);
    for ordinal in 0..3 {
        world.create(member("a", 3, 4, ordinal, ordinal + 4));
        world.wait(SECOND);
        world.create(member("b", 3, 4, ordinal, ordinal + 1));
        world.wait(SECOND);
        assert_eq!(world.running("").len(), 2 * (ordinal + 1), "{}", world.leader.why("b-0"));
    }
    assert!(!has_ever_tainted(&world));
}

#[test]
fn a_node_that_runs_any_pod_of_kueues_is_not_tainted_to_save_it_up() {
    let mut world = World::new(&[2]);
    world.create(
        pod("plain", &assigned(plain(4), "rack1-node1")).with(json!({"spec": {"nodeName": "rack1-node1"}})),
    );
    start(&mut world, group("large", 2));
    world.wait(11 * MINUTE);
    assert_eq!(world.tainted(), ["rack1-node2"]);
}

#[test]
fn two_groups_on_one_node_are_told_the_setting_that_lets_both_run_and_nobody_is_preempted() {
    for isolation in ["domain", "channel"] {
        let settings =
            cliquet_planner::Settings { isolation: isolation.parse().unwrap(), ..Default::default() };
        let mut world = World::with_settings(&[2], settings);
        for (name, priority) in [("a", 0), ("b", 1)] {
            world.create(member(name, 1, 2, 0, 1).with(json!({"spec": {"priority": priority}})));
            world.wait(5 * SECOND);
        }
        let why = world.leader.why("b-0");
        let is_told = why.starts_with("KueuesChoice: ")
            && why.contains("rack1-node1")
            && why.contains("isolation: channel");
        assert_eq!(
            (world.running("").len(), is_told),
            if isolation == "domain" { (1, true) } else { (2, false) },
            "{why}"
        );
        assert_eq!(evicted(&world), [""; 0]);
    }
}

#[test]
fn nodes_in_two_cliques_are_refused_with_the_topology_to_require() {
    let mut world = World::new(&[2, 2]);
    world.create(member("job", 2, 4, 0, 1));
    world.create(assigned(member("job", 2, 4, 1, 1), "rack2-node1"));
    world.wait(SECOND);
    let why = world.leader.why("job-0");
    assert!(
        why.starts_with("KueuesChoice: ") && why.contains(&clique_id(2)) && why.contains(label::CLIQUE),
        "{why}"
    );
    assert!(world.running("").is_empty());
}
