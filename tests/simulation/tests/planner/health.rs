//! The verdict on a node.

use cliquet_planner::Settings;

use crate::*;

fn replaceable(name: &str, pods: usize) -> Value {
    annotate(group(name, pods), annotation::RECOVERY, "move")
}

#[test]
fn the_charts_defaults_are_those_of_the_flags() {
    let values: Value =
        serde_saphyr::from_str(include_str!("../../../../charts/cliquet/values.yaml")).unwrap();
    let rules =
        |key: &str| Vec::from_iter(values["recovery"][key].items().iter().map(Json::text)).join(",").parse();
    let Settings { failed_if, last_if, .. } = Settings::default();
    assert_eq!((rules("failedIf"), rules("lastIf")), (Ok(failed_if), Ok(last_if)));
}

#[test]
fn each_kind_of_fault_puts_a_node_out_and_what_is_unknown_or_planned_does_not() {
    let taint = json!({"key": "cloud.google.com/impending-node-termination", "effect": "NoSchedule"});
    for (kind, patch, words) in [
        (Kind::Node, node_conditions(true, &["SysLogsXIDError"]), Some("has the condition SysLogsXIDError")),
        (Kind::Node, json!({"spec": {"taints": [taint]}}), Some("has the taint cloud.google.com/impending")),
        (
            Kind::FabricNode,
            json!({"status": {"fabric": {"state": "Unhealthy"}}}),
            Some("a fabric that is Unhealthy"),
        ),
        (Kind::FabricNode, json!({"status": {"imex": {"state": "Failed"}}}), Some("an IMEX that has failed")),
        (
            Kind::FabricNode,
            json!({"status": {"fabric": {"state": "Unknown"}, "imex": {"state": "Unknown"}}}),
            None,
        ),
        (Kind::Node, node_conditions(true, &["VMEventScheduled"]), None),
        (Kind::Node, json!({"spec": {"unschedulable": true}}), None),
    ] {
        let mut world = World::new(&[2]);
        start(&mut world, replaceable("a", 1));
        // A light node would report itself well at the next write of its ledger.
        world.refused = Some(Kind::Clique);
        world.patch(kind, "rack1-node1", patch);
        world.wait(MINUTE);
        if let Some(words) = words {
            assert_warned(&world, "a-0", words);
            assert!(conditions(&world, "Ready")[0].starts_with("False"), "{words}");
        }
        world.wait(2 * MINUTE);
        assert_eq!(evicted(&world).len(), usize::from(words.is_some()), "{words:?}");
    }
}

#[test]
fn invariant_12_a_node_that_flaps_costs_nothing() {
    let mut world = World::new(&[2, 2]);
    start(&mut world, replaceable("a", 2));
    for is_ready in [false, true].repeat(10) {
        set_ready(&mut world, "rack1-node1", is_ready);
        world.wait(if is_ready { SECOND } else { 100 * SECOND });
    }
    assert!(evicted(&world).is_empty());
}

#[test]
fn invariant_12_nothing_is_evicted_while_many_nodes_have_failed_nor_as_they_come_back() {
    let (mut world, nodes) = (World::new(&[4, 4]), ["rack1-node1", "rack1-node2", "rack1-node3"]);
    start(&mut world, replaceable("a", 4));
    nodes.iter().for_each(|node| set_ready(&mut world, node, false));
    world.wait(20 * MINUTE);
    assert_warned(&world, "a-0", "3 nodes have failed, which is over recovery.maxFailedPercent");
    for node in nodes {
        set_ready(&mut world, node, true);
        world.wait(30 * SECOND);
    }
    assert!(evicted(&world).is_empty());
}

#[test]
fn a_suspect_node_is_chosen_last_in_its_rack_and_its_rack_last_for_it() {
    let label =
        json!({"metadata": {"labels": {"cloud.google.com/scheduled-maintenance-time": "1900000000"}}});
    for (kind, patch) in
        [(Kind::Node, label), (Kind::FabricNode, json!({"status": {"fabric": {"reason": "degraded"}}}))]
    {
        let mut world = World::new(&[2, 3]);
        ["rack1-node1", "rack2-node1"].iter().for_each(|node| world.patch(kind, node, patch.clone()));
        world.submit(group("a", 2));
        let chosen =
            cliquet_planner::forecast(&mut with_domain(&mut world).snapshot, &Settings::default(), world.now);
        assert_eq!(Vec::from_iter(&chosen[0].nodes), ["rack2-node2", "rack2-node3"]);
    }
}

/// A light node would take the mark off its FabricNode at the first write of its ledger.
fn with_domain(world: &mut World) -> Leader {
    let mut leader = Leader::elected(world);
    leader
        .plan(world.now)
        .iter()
        .filter(|it| it.purpose == Purpose::CreateDomain)
        .for_each(|it| _ = leader.send(world, it));
    leader
}

#[test]
fn any_leader_chooses_a_node_last_for_a_week_after_it_was_out() {
    let mut world = World::new(&[2]);
    set_ready(&mut world, "rack1-node1", false);
    world.wait(3 * MINUTE);
    set_ready(&mut world, "rack1-node1", true);
    for (days, node) in [(6, "rack1-node2"), (2, "rack1-node1")] {
        world.wait(days * 24 * 60 * MINUTE);
        world.leader = Leader::elected(&world);
        start(&mut world, group("a", 1));
        assert_eq!(world.running("a")["a-0"], node);
        end(&mut world, "a");
    }
}
