//! Decisions on a view of the Pods that is out of date.

use cliquet_planner::writes::Write;

use crate::*;

/// Runs the allocator without news of one kind, and returns the writes that `is_held_up` keeps from it.
fn run_without(world: &mut World, deaf_to: Option<Kind>, is_held_up: impl Fn(&Write) -> bool) -> Vec<Write> {
    let (mut leader, mut held_up) = (std::mem::take(&mut world.leader), Vec::new());
    for _ in 0..30 {
        while let Some((kind, key)) = world.todo.pop_first() {
            world.react(kind, &key);
        }
        Kind::all(Default::default())
            .filter(|kind| Some(*kind) != deaf_to)
            .for_each(|kind| leader.watch(world, kind));
        for write in leader.plan(world.now) {
            if is_held_up(&write) {
                leader.touch(&write);
                held_up.push(write);
            } else {
                leader.send(world, &write);
            }
        }
        world.now += SECOND / 10;
    }
    world.leader = leader;
    held_up
}

fn cordon_first_rack(world: &mut World, is_cordoned: bool) {
    for node in ["rack1-node1", "rack1-node2"] {
        world.patch(Kind::Node, node, json!({"spec": {"unschedulable": is_cordoned}}));
    }
}

/// A group of direct claims, and one of claims from the template.
fn both_kinds() -> [Value; 2] {
    let kueues = json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}});
    [group("a", 2), with_template(group("a", 2), kueues)]
}

/// The group has the first rack, and this is the release of its first Pod.
fn about_to_be_released(workload: Value) -> (World, Write) {
    let mut world = World::new(&[2, 3]);
    world.submit(workload);
    let releases = run_without(&mut world, None, |write| write.purpose == Purpose::ReleasePod);
    (world, releases.into_iter().rfind(|write| write.key.name == "a-0").unwrap())
}

fn bound_in(world: &World) -> Vec<usize> {
    world.all(Kind::Pod).filter_map(|pod| pod["spec"]["nodeName"].as_str()).map(rack_of).collect()
}

#[test]
fn invariant_3_a_group_does_not_move_away_from_a_pod_whose_release_went_unheard() {
    for workload in both_kinds() {
        let (mut world, release) = about_to_be_released(workload);
        assert!(world.execute(&release));
        run_without(&mut world, Some(Kind::Pod), |_| true);
        // The model prepares no template claims by itself.
        let node = world.get(Kind::Pod, "a-0").unwrap()["spec"]["nodeName"].text().to_owned();
        let domain = world.ledger(&clique_id(1)).domains.remove(0).uid;
        world.nodes.get_mut(&node).unwrap().prepared.insert("a-0".to_owned(), domain);
        cordon_first_rack(&mut world, true);
        run_without(&mut world, Some(Kind::Pod), |_| false);
        assert_eq!(bound_in(&world), [1]);
        cordon_first_rack(&mut world, false);
        world.wait(SECOND);
        assert_eq!((bound_in(&world), world.held("").len()), (vec![1, 1], 2));
    }
}

#[test]
fn a_group_moves_off_nodes_that_do_not_answer_and_a_late_release_then_fails() {
    for workload in both_kinds() {
        let (mut world, release) = about_to_be_released(workload);
        world.nodes.retain(|name, _| rack_of(name) != 1);
        cordon_first_rack(&mut world, true);
        run_without(&mut world, None, |write| write.purpose == Purpose::ReleasePod);
        assert!(!world.execute(&release));
        world.wait(SECOND);
        assert_eq!(bound_in(&world), [2, 2]);
    }
}

#[test]
fn invariant_3_a_pod_that_seems_held_back_stops_a_move_too() {
    let (mut world, release) = about_to_be_released(group("a", 2));
    assert!(world.execute(&release));
    run_without(&mut world, Some(Kind::Pod), |_| true);
    let claim =
        world.all(Kind::ResourceClaim).map(Json::name).find(|it| it.starts_with("a-0")).unwrap().to_owned();
    world.patch(Kind::ResourceClaim, &claim, json!({"metadata": {"ownerReferences": null}, "status": null}));
    cordon_first_rack(&mut world, true);
    run_without(&mut world, Some(Kind::Pod), |_| false);
    assert_eq!(bound_in(&world), [1]);
}

#[test]
fn a_pod_that_stays_after_all_loses_its_mark_before_it_is_released() {
    let (mut world, _) = about_to_be_released(group("a", 2));
    let choice = &world.all(Kind::ComputeDomain).next().unwrap()["metadata"]["annotations"];
    let mark = format!("leaving {} {}", clique_id(1), choice[annotation::LEDGER_VERSION].text());
    world.patch(Kind::Pod, "a-0", json!({"metadata": {"annotations": {annotation::WAKE_UP: mark}}}));
    world.wait(SECOND);
    assert_eq!(bound_in(&world), [1, 1]);
    assert_ne!(world.get(Kind::Pod, "a-0").unwrap()["metadata"]["annotations"][annotation::WAKE_UP], mark);
}

#[test]
fn a_running_pod_gets_its_node_back_whatever_clique_a_former_leader_chose() {
    let mut world = World::new(&[1, 2]);
    start(&mut world, group("a", 1));
    let mut ledger = world.ledger(&clique_id(1));
    ledger.domains[0].members[0].leaving = Some("1.0".to_owned());
    world.patch(Kind::Clique, &clique_id(1), json!({"spec": ledger}));
    let choice = json!({"metadata": {"annotations": {annotation::CLIQUE: clique_id(2)}}});
    world.patch(Kind::ComputeDomain, &ledger.domains[0].name, choice);
    world.wait(SECOND);
    assert_eq!(world.held(""), ["rack1-node1"]);
}
