//! A node fails under a job: waiting, replacing and moving.

use cliquet_planner::Settings;

use crate::*;

fn recovering(policy: &str, pods: usize) -> Value {
    annotate(ranked("a", pods, 10), annotation::RECOVERY, policy)
}

/// The group fills the first rack, whose second node has just died.
fn struck(racks: &[usize], set: &Value) -> World {
    let mut world = World::new(racks);
    start(&mut world, set.clone());
    assert_eq!(world.running("a")["a-1"], "rack1-node2");
    set_ready(&mut world, "rack1-node2", false);
    world
}

#[test]
fn invariant_12_by_default_nothing_is_evicted_and_the_advice_works() {
    let set = group("a", 2);
    let mut world = struck(&[2, 2], &set);
    run_for(&mut world, &set, 10 * MINUTE);
    for name in ["a", "a-0"] {
        assert_warned(&world, name, "the node rack1-node2 of the Pod a-1 is not ready; nothing is evicted");
    }
    assert_eq!(conditions(&world, "Recovering"), ["True NodeFailed"]);

    delete_pods(&mut world, "a-1");
    run_for(&mut world, &set, 10 * MINUTE);
    let advice = format!("starts in clique {} if all its Pods are deleted together", clique_id(2));
    assert_told(&world, "a-1", &advice);
    assert_warned(&world, "a-0", &advice);
    assert_eq!(
        (conditions(&world, "Ready"), evicted(&world)),
        (vec!["False CliqueShort".to_owned()], vec![])
    );

    delete_pods(&mut world, "a");
    run_for(&mut world, &set, 10 * SECOND);
    assert_eq!((racks(&world, "a"), conditions(&world, "Recovering").len()), (vec![2], 0));
    assert_warned(&world, "a", "Recovered");
}

#[test]
fn the_advice_names_no_rack_that_would_not_hold_the_group() {
    let set = group("a", 2);
    let mut world = struck(&[2, 2], &set);
    occupy(&mut world, "rack2-node1", 4);
    delete_pods(&mut world, "a-1");
    run_for(&mut world, &set, MINUTE);
    assert_told(&world, "a-1", "no other clique would hold it now");
    delete_pods(&mut world, "plain");
    world.wait(10 * SECOND);
    assert_told(&world, "a-1", "if all its Pods are deleted together");
}

#[test]
fn replace_evicts_only_the_pod_of_a_node_that_is_out_and_preempts_for_it_in_its_rack() {
    let set = recovering("replace", 2);
    let mut world = struck(&[3], &set);
    occupy(&mut world, "rack1-node3", 4);
    run_for(&mut world, &set, 110 * SECOND);
    assert!(evicted(&world).is_empty());
    run_for(&mut world, &set, MINUTE);
    assert_eq!(evicted(&world), ["a-1", "plain-rack1-node3"]);
    assert_eq!(Vec::from_iter(world.running("a").values()), ["rack1-node1", "rack1-node3"]);
}

#[test]
fn invariant_12_replace_never_moves() {
    let set = recovering("replace", 2);
    let mut world = struck(&[2, 2], &set);
    run_for(&mut world, &set, 20 * MINUTE);
    assert_eq!((evicted(&world), racks(&world, "a")), (vec!["a-1"], vec![1]));
}

#[test]
fn a_job_is_whole_again_while_its_old_pod_cannot_end_on_the_dead_node() {
    let workload = annotate(job("a", 2, &indexed(0, 4)), annotation::RECOVERY, "replace");
    let mut world = struck(&[3], &workload);
    linger(&mut world, "a-1");
    world.wait(3 * MINUTE);
    assert_warned(&world, "a-1", "PodStranded");
    assert_warned(&world, "a", "kubectl taint node rack1-node2 node.kubernetes.io/out-of-service:NoExecute");
    world.create(pods_of(&workload).remove(1).with(json!({"metadata": {"name": "a-1-again"}})));
    world.wait(10 * SECOND);
    assert_eq!(world.held(""), ["rack1-node1", "rack1-node3"]);
    assert_eq!(
        [conditions(&world, "Ready"), conditions(&world, "PeersConnected")].concat(),
        ["True Ready", "True PeersConnected"]
    );
}

#[test]
fn invariant_12_a_move_clears_its_whole_place_before_it_evicts_its_own() {
    let set = recovering("move", 2);
    let mut world = struck(&[2, 2], &set);
    ["rack2-node1", "rack2-node2"].iter().for_each(|node| occupy(&mut world, node, 4));
    linger(&mut world, "plain-rack2-node2");
    world.refused = Some(Kind::Move);
    run_for(&mut world, &set, 10 * MINUTE);
    assert_eq!(evicted(&world), ["a-1"]);

    world.refused = None;
    world.wait(10 * SECOND);
    assert_eq!((evicted(&world).len(), move_phases(&world)), (3, vec!["Reserving"]));
    assert_eq!(world.tainted(), ["rack1-node2", "rack2-node1", "rack2-node2"]);

    stop_lingering(&mut world, "plain-rack2-node2");
    run_for(&mut world, &set, 20 * SECOND);
    assert_eq!(
        (evicted(&world)[3..].to_vec(), racks(&world, "a"), world.running("a").len()),
        (vec!["a-0"], vec![2], 2)
    );
    assert_eq!((move_phases(&world).len(), world.tainted().len(), world.held("").len()), (0, 0, 2));
}

#[test]
fn invariant_3_replacements_wait_for_the_old_pods_and_a_repair_does_not_call_the_move_off() {
    let set = recovering("move", 3);
    let mut world = struck(&[3, 3], &set);
    linger(&mut world, "a-0");
    run_for(&mut world, &set, 8 * MINUTE);
    set_ready(&mut world, "rack1-node2", true);
    start(&mut world, ranked("later", 3, 10));
    run_for(&mut world, &set, 10 * SECOND);
    assert_eq!(
        (move_phases(&world), Vec::from_iter(world.running("").into_keys())),
        (vec!["Evicting"], vec!["a-0".to_owned()])
    );
    assert_told(&world, "a-2", "Moving: its group moves to clique");
    stop_lingering(&mut world, "a-0");
    run_for(&mut world, &set, 20 * SECOND);
    assert_eq!((racks(&world, "a"), racks(&world, "later")), (vec![2], vec![1]));
}

#[test]
fn a_move_survives_a_change_of_leader_before_each_of_its_writes() {
    let set = recovering("move", 2);
    let mut world = struck(&[2, 2], &set);
    occupy(&mut world, "rack2-node1", 4);
    world.refused = Some(Kind::Move);
    run_for(&mut world, &set, 10 * MINUTE);
    world.refused = None;
    let (mut leader, mut writes) = (std::mem::take(&mut world.leader), 0);
    for _ in 0..100 {
        let pending = Vec::from_iter(
            leader.plan(world.now).into_iter().filter(|it| it.purpose != Purpose::UpdateStatus),
        );
        if pending.iter().any(|write| leader.send(&mut world, write)) {
            while let Some((kind, key)) = world.todo.pop_first() {
                world.react(kind, &key);
            }
            pods_of(&set)
                .into_iter()
                .for_each(|pod| _ = world.get(Kind::Pod, pod.name()).is_none().then(|| world.create(pod)));
            (leader, writes) = (Leader::elected(&world), writes + 1);
        }
        world.now += SECOND;
    }
    assert_eq!(
        (racks(&world, "a"), world.running("a").len(), move_phases(&world).len()),
        (vec![2], 2, 0),
        "after {writes} writes"
    );
}

#[test]
fn with_no_room_it_keeps_what_it_has_and_takes_whichever_comes_first() {
    for (is_mended, rack) in [(true, 1), (false, 2)] {
        let set = recovering("move", 2);
        let mut world = struck(&[2, 2], &set);
        start(&mut world, ranked("equal", 1, 10));
        run_for(&mut world, &set, 10 * MINUTE);
        assert_told(&world, "a-1", "no other clique has room for all of it");
        assert_eq!(evicted(&world), ["a-1"]);
        if is_mended {
            set_ready(&mut world, "rack1-node2", true)
        } else {
            end(&mut world, "equal")
        }
        run_for(&mut world, &set, 30 * SECOND);
        assert_eq!((racks(&world, "a"), world.running("a").len()), (vec![rack], 2));
    }
}

#[test]
fn only_the_struck_segment_of_a_gang_moves_and_to_the_nearest_rack() {
    let (mut world, workload) =
        (World::new(&[2, 2, 2, 2]), annotate(gang("a", 4, 2), annotation::RECOVERY, "move"));
    start(&mut world, workload.clone());
    for node in Vec::from_iter(world.nodes.keys().cloned()) {
        let leaf = (rack_of(&node) % 2).to_string();
        world.patch(
            Kind::Node,
            &node,
            json!({"metadata": {"labels": {"fabric.topograph.run/tier-0": leaf}}}),
        );
    }
    set_ready(&mut world, "rack1-node2", false);
    run_for(&mut world, &workload, 8 * MINUTE);
    assert_eq!((evicted(&world), racks(&world, "a")), (vec!["a-1", "a-0"], vec![2, 4]));
    assert_eq!(conditions(&world, "Ready"), ["True Ready"; 2]);
    assert_eq!(world.all(Kind::Gang).next().unwrap()["spec"]["segments"][0]["clique"], clique_id(4));
}

#[test]
fn invariant_12_a_budget_is_asked_for_the_whole_segment() {
    let set = recovering("move", 3);
    let mut world = struck(&[3, 3], &set);
    world.create(budget("a", 1, 3, 2, 3));
    run_for(&mut world, &set, 10 * MINUTE);
    assert_eq!(evicted(&world), ["a-1"]);
    assert_warned(
        &world,
        "a-0",
        "the PodDisruptionBudget a can never allow that, as it lets 1 go at once and the number is 2",
    );
}

#[test]
fn invariant_12_pods_that_nothing_would_bring_back_stay() {
    let fatal = json!({"spec": {"podFailurePolicy": {"rules": [{"action": "FailJob"}]}}});
    let mut world =
        World::with_settings(&[2, 2], Settings { recovery: "move".parse().unwrap(), ..Settings::default() });
    world.create(pod("bare", &indexed(1, 4).annotated(annotation::SIZE, 1)));
    start(&mut world, job("a", 1, &indexed(0, 4)).with(fatal));
    world.running("").values().for_each(|node| set_ready(&mut world, node, false));
    world.wait(20 * MINUTE);
    assert!(evicted(&world).is_empty());
    assert_warned(&world, "bare", "No controller would replace this Pod");
    assert_warned(&world, "a-0", "could fail the Job a, so begin spec.podFailurePolicy.rules");
}

#[test]
fn invariant_12_a_scale_up_that_finds_a_healthy_rack_full_moves_nothing() {
    let mut world = World::new(&[3, 4]);
    start(&mut world, recovering("move", 2));
    start(&mut world, ranked("equal", 1, 10));
    let (larger, kind) =
        (recovering("move", 3), Kind::Workload(world.settings.workloads.get("apps", "StatefulSet").unwrap()));
    world.replace(kind, larger.clone());
    run_for(&mut world, &larger, 10 * MINUTE);
    assert!(evicted(&world).is_empty());
    assert_told(&world, "a-2", "NoRoom");
}

#[test]
fn a_group_moves_when_its_node_is_cordoned_or_deleted_and_its_pod_has_gone() {
    for is_deleted in [false, true] {
        let (mut world, set) = (World::new(&[2, 2]), recovering("move", 2));
        start(&mut world, set.clone());
        world.patch(Kind::Node, "rack1-node2", json!({"spec": {"unschedulable": true}}));
        run_for(&mut world, &set, 10 * MINUTE);
        assert!(evicted(&world).is_empty());
        is_deleted.then(|| world.remove(Kind::Node, "rack1-node2"));
        delete_pods(&mut world, "a-1");
        world.leader = Leader::elected(&world);
        run_for(&mut world, &set, 6 * MINUTE);
        assert_eq!((racks(&world, "a"), world.running("a").len()), (vec![2], 2));
    }
}

#[test]
fn moves_are_limited_by_the_hour() {
    let mut world = World::with_settings(&[2; 4], Settings { moves_per_hour: 1, ..Settings::default() });
    let workload = annotate(gang("a", 4, 2), annotation::RECOVERY, "move");
    start(&mut world, workload.clone());
    ["rack1-node1", "rack2-node1"].iter().for_each(|node| set_ready(&mut world, node, false));
    run_for(&mut world, &workload, 8 * MINUTE);
    world.wait(50 * MINUTE);
    assert_eq!(world.running("a").len(), 3);
    assert_warned(&world, "a", "recovery.movesPerHour is used up");
    world.wait(8 * MINUTE);
    run_for(&mut world, &workload, 4 * MINUTE);
    assert_eq!((racks(&world, "a"), world.running("a").len()), (vec![3, 4], 4));
}

#[test]
fn invariant_12_nothing_moves_behind_a_pod_that_hangs_on_a_node_that_is_up() {
    let workload = annotate(job("a", 2, &indexed(0, 4)), annotation::RECOVERY, "move");
    let mut world = struck(&[2, 2], &workload);
    world.patch(Kind::Node, "rack1-node2", node_conditions(true, &["SysLogsGPUFallenOff"]));
    linger(&mut world, "a-1");
    world.wait(3 * MINUTE);
    world.create(pods_of(&workload).remove(1).with(json!({"metadata": {"name": "a-1-again"}})));
    world.wait(10 * MINUTE);
    assert_eq!((evicted(&world), move_phases(&world).len()), (vec!["a-1"], 0));
    assert_warned(&world, "a", "the Pod a-1 should have ended long ago");
}

#[test]
fn invariant_11_a_pod_that_hangs_during_a_move_does_not_keep_the_new_rack_idle() {
    let set = recovering("move", 2);
    let mut world = struck(&[2, 2], &set);
    linger(&mut world, "a-0");
    run_for(&mut world, &set, 15 * MINUTE);
    start(&mut world, ranked("later", 2, 0));
    assert_eq!((racks(&world, "later"), move_phases(&world)), (vec![2], vec!["Evicting"]));
}

#[test]
fn a_job_is_told_to_suspend_since_it_would_count_deleted_pods() {
    let workload = job("a", 2, &indexed(0, 4));
    let mut world = struck(&[2, 2], &workload);
    delete_pods(&mut world, "a-1");
    run_for(&mut world, &workload, 10 * SECOND);
    assert_told(&world, "a-1", "if the Job a is suspended and resumed");
}

#[test]
fn a_node_whose_imex_fails_only_under_a_pod_is_not_taken_again_before_the_move() {
    let (mut world, set) = (World::new(&[2, 2]), recovering("move", 2));
    start(&mut world, set.clone());
    world.patch(Kind::FabricNode, "rack1-node2", json!({"status": {"imex": {"state": "Failed"}}}));
    world.refused = Some(Kind::Clique);
    world.wait(125 * SECOND);
    world.refused = None;
    run_for(&mut world, &set, 6 * MINUTE);
    assert_eq!((evicted(&world), racks(&world, "a")), (vec!["a-1", "a-0"], vec![2]));
}

#[test]
fn invariant_12_the_patience_of_a_move_starts_again_after_an_outage() {
    let (set, others) = (recovering("move", 2), ["rack3-node1", "rack3-node2"]);
    let mut world = struck(&[2, 2, 2], &set);
    others.iter().for_each(|node| set_ready(&mut world, node, false));
    delete_pods(&mut world, "a-1");
    run_for(&mut world, &set, 10 * MINUTE);
    others.iter().for_each(|node| set_ready(&mut world, node, true));
    run_for(&mut world, &set, MINUTE);
    assert!(evicted(&world).is_empty());
}
