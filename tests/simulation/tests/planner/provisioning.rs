//! Gangs that ask an autoscaler for nodes.

use cliquet_planner::Settings;

use crate::*;

fn asking(racks: &[usize]) -> World {
    World::with_settings(
        racks,
        Settings { provisioning_class: Some("atomic".to_owned()), ..Settings::default() },
    )
}

fn counts(world: &World) -> Vec<usize> {
    world
        .all(Kind::ProvisioningRequest)
        .flat_map(|it| it["spec"]["podSets"].items())
        .map(|it| it["count"].count())
        .collect()
}

#[test]
fn a_gang_asks_for_the_segments_that_do_not_fit_and_withdraws_once_it_has_its_place() {
    let mut world = asking(&[2, 2, 2]);
    ["rack2-node1", "rack3-node1"].iter().for_each(|node| occupy(&mut world, node, 4));
    start(&mut world, gang("a", 6, 2));
    assert!(counts(&world).is_empty());
    world.wait(5 * SECOND);
    assert_eq!(counts(&world), [4]);
    assert_told(&world, "a-5", "-nodes asks for nodes");
    let spec = &world.all(Kind::PodTemplate).next().unwrap()["template"]["spec"];
    let terms = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    assert_eq!(spec["containers"][0]["resources"]["limits"], json!({"nvidia.com/gpu": "4"}));
    assert_eq!(
        terms[0]["matchExpressions"][0]["values"],
        json!(["rack1-node1", "rack1-node2", "rack2-node2", "rack3-node2"])
    );

    [(4, 1), (4, 2), (5, 1), (5, 2)]
        .iter()
        .for_each(|(rack, number)| world.add_node(&node_name(*rack, *number)));
    world.wait(SECOND);
    assert_eq!((world.running("a").len(), counts(&world)), (6, vec![]));
}

#[test]
fn the_request_goes_with_the_gang_and_none_is_made_unless_that_is_turned_on() {
    for (mut world, asked) in [(asking(&[]), vec![2]), (World::new(&[]), vec![])] {
        start(&mut world, group("a", 2));
        world.wait(MINUTE);
        assert_eq!(counts(&world), asked);
        end(&mut world, "a");
        assert!(counts(&world).is_empty());
    }
}

#[test]
fn a_request_that_has_failed_is_made_again_and_one_that_was_met_is_not() {
    for (condition, requests) in [("Failed", 2), ("Provisioned", 1)] {
        let mut world = asking(&[1]);
        start(&mut world, group("a", 2));
        world.wait(MINUTE);
        let name = world.all(Kind::ProvisioningRequest).next().unwrap().name().to_owned();
        let condition = json!({"type": condition, "status": "True", "message": "out of stock", "lastTransitionTime": world.now});
        world.patch(Kind::ProvisioningRequest, &name, json!({"status": {"conditions": [condition]}}));
        world.wait(MINUTE);
        assert_told(
            &world,
            "a-0",
            if requests == 2 { "is not met: out of stock" } else { "delete it to ask again" },
        );
        world.wait(60 * MINUTE);
        assert_eq!(
            world.leader.written.iter().filter(|(purpose, _)| *purpose == Purpose::RequestNodes).count(),
            requests
        );
    }
}

#[test]
fn no_nodes_are_asked_for_that_a_quota_would_not_let_it_have() {
    let mut world = asking(&[]);
    start(&mut world, job("idle", 2, &indexed(1, 0).annotated(annotation::CONTAINERS, "main")));
    let set = group("a", 2);
    world.create(set.clone());
    world.create(pods_of(&set).remove(0));
    world.wait(MINUTE);
    assert_eq!(counts(&world), [2]);
    set_quota(&mut world, 4, 4);
    world.wait(SECOND);
    assert!(counts(&world).is_empty());
}
