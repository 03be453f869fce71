//! Jobs that span racks.

use crate::*;

fn at_priority(workload: Value, priority: i32) -> Value {
    with_template(workload, json!({"spec": {"priority": priority}}))
}

fn job_set(name: &str, jobs: usize, pods: usize) -> Value {
    let job = job(name, pods, &indexed(0, 4).annotated(annotation::SCOPE, "replica"));
    let jobs = json!([{"name": "train", "replicas": jobs, "template": {"spec": job["spec"]}}]);
    object("jobset.x-k8s.io/v1alpha2", "JobSet", name).with(json!({"spec": {"replicatedJobs": jobs}}))
}

fn phases(world: &World) -> Vec<&str> {
    world.all(Kind::Gang).map(|it| it["spec"]["phase"].text()).collect()
}

#[test]
fn invariant_11_of_two_jobs_that_each_need_the_cluster_one_runs_whole_and_the_other_holds_nothing() {
    let (mut world, jobs) = (World::new(&[2, 2, 2]), [gang("a", 6, 2), gang("b", 6, 2)]);
    jobs.iter().for_each(|job| world.create(job.clone()));
    for (one, other) in pods_of(&jobs[0]).into_iter().zip(pods_of(&jobs[1]).into_iter().rev()) {
        [one, other].into_iter().for_each(|pod| world.create(pod));
        world.settle();
    }
    world.wait(SECOND);
    assert_eq!(
        (world.running("a").len(), world.running("b").len(), phases(&world)),
        (6, 0, vec!["Committed"])
    );
    assert!(
        world
            .leader
            .why("b-3")
            .starts_with("NoRoom: the Job b needs 3 segments at once, and there is room for 0"),
        "{}",
        world.leader.why("b-3")
    );
    end(&mut world, "a");
    assert_eq!(world.running("b").len(), 6);
    end(&mut world, "b");
    world.wait(MINUTE);
    assert_eq!((phases(&world).len(), world.all(Kind::ComputeDomain).count()), (0, 0));
}

#[test]
fn a_gang_of_one_segment_has_no_record() {
    let mut world = World::new(&[2]);
    start(&mut world, gang("a", 2, 2));
    assert_eq!(world.running("a").len(), 2);
    assert!(world.leader.written.iter().all(|(purpose, _)| *purpose != Purpose::ReserveGang));
}

#[test]
fn a_gang_that_can_never_fit_takes_nothing_and_the_cure_that_it_is_told_works() {
    let mut world = World::new(&[2, 2, 2]);
    start(&mut world, gang("a", 8, 2));
    world.wait(60 * MINUTE);
    let words = "TooLarge: the Job a needs 4 segments at once, and the empty cluster would hold 3; if they can run one after another, set cliquet.dev/gang: domain";
    assert_eq!((world.leader.why("a-0"), world.held("").len(), world.tainted().len()), (words, 0, 0));
    end(&mut world, "a");
    start(
        &mut world,
        with_template(gang("a", 8, 2), json!({"metadata": {"annotations": {annotation::GANG: "domain"}}})),
    );
    assert_eq!(world.running("a").len(), 6);
}

#[test]
fn pods_larger_than_any_node_are_told_that_they_never_fit() {
    for workload in
        [job("a", 2, &indexed(0, 8)), job("a", 2, &indexed(0, 8).annotated(annotation::SEGMENT_SIZE, 1))]
    {
        let mut world = World::new(&[2]);
        start(&mut world, workload);
        assert_eq!(
            world.leader.why("a-0"),
            "TooLarge: one of its Pods asks for more nvidia.com/gpu than any node has"
        );
    }
}

#[test]
fn a_gang_keeps_its_place_through_its_own_restart() {
    for (workload, racks) in [(job_set("a", 3, 2), &[2, 2, 2][..]), (job_set("a", 1, 2), &[2])] {
        let mut world = World::new(racks);
        start(&mut world, workload.clone());
        let before = world.running("a");
        start(&mut world, group("small", 1));
        delete_pods(&mut world, "a");
        world.wait(10 * SECOND);
        for pod in pods_of(&workload) {
            world.create(pod);
            world.wait(SECOND);
        }
        assert_eq!((world.running("a"), world.running("small").len()), (before, 0));

        delete_pods(&mut world, "a");
        world.wait(31 * SECOND);
        assert_eq!(world.running("small").len(), 1, "a restart that does not come holds nothing");
    }
}

#[test]
fn a_job_that_has_succeeded_gives_its_nodes_back_before_its_status_says_so() {
    let mut world = World::new(&[1, 1]);
    start(&mut world, gang("a", 2, 1));
    start(&mut world, gang("b", 2, 1));
    for (pod, node) in world.running("a") {
        let uid = world.get(Kind::Pod, &pod).unwrap()["metadata"]["uid"].text().to_owned();
        world.unprepare(&node, &uid);
        world.patch(Kind::Pod, &pod, json!({"status": {"phase": "Succeeded"}}));
        world.settle();
    }
    assert_eq!(world.running("b").len(), 2);
}

#[test]
fn a_gang_that_starts_in_stages_has_all_its_racks_from_its_first_pod() {
    let (mut world, workload) = (World::new(&[2, 2]), gang("a", 4, 2));
    world.create(workload.clone());
    for pod in pods_of(&workload) {
        let is_first = world.held("").is_empty();
        world.create(pod);
        world.wait(MINUTE);
        is_first.then(|| start(&mut world, group("small", 1)));
        assert_eq!((world.held("").len(), world.running("small").len()), (4, 0));
    }
    assert_eq!(world.running("a").len(), 4);
}

#[test]
fn invariant_12_preemption_frees_the_whole_place_or_evicts_nobody() {
    let mut world = World::new(&[2, 2, 2]);
    for (name, priority) in [("low", 0), ("middle", 1), ("top", 9)] {
        start(&mut world, ranked(name, 2, priority));
    }
    start(&mut world, at_priority(gang("a", 6, 2), 5));
    assert!(
        evicted(&world).is_empty() && world.leader.why("a-0").contains("would not make room"),
        "{}",
        world.leader.why("a-0")
    );
    end(&mut world, "a");
    start(&mut world, at_priority(gang("b", 4, 2), 5));
    assert_eq!(
        (evicted(&world), world.running("b").len()),
        (vec!["low-0", "low-1", "middle-0", "middle-1"], 4)
    );
    let at = |wanted| world.leader.written.iter().position(|(purpose, _)| *purpose == wanted).unwrap();
    assert!(at(Purpose::ReserveGang) < at(Purpose::EvictPod));
}

#[test]
fn a_victim_of_several_racks_makes_a_smaller_one_needless() {
    let mut world = World::new(&[2, 2, 2]);
    start(&mut world, gang("wide", 4, 2));
    start(&mut world, group("small", 1));
    start(&mut world, at_priority(gang("a", 4, 2), 5));
    assert_eq!(
        (world.running("a").len(), world.running("small").len(), world.running("wide").len()),
        (4, 1, 0)
    );
}

#[test]
fn a_victim_is_a_whole_gang_and_its_replacements_take_nothing() {
    let (mut world, victim) = (World::new(&[2, 2, 2]), gang("low", 6, 2));
    start(&mut world, victim.clone());
    start(&mut world, ranked("high", 1, 5));
    assert_eq!((evicted(&world).len(), world.running("high").len()), (6, 1));
    pods_of(&victim).into_iter().for_each(|pod| world.create(pod));
    world.wait(SECOND);
    assert_eq!((world.running("low").len(), world.held("").len()), (0, 1));
}

#[test]
fn racks_are_saved_for_a_gang_that_small_jobs_keep_overtaking() {
    let mut world = World::new(&[2, 2, 2]);
    for name in ["s0", "s1", "s2", "s3", "s4", "s5"] {
        start(&mut world, group(name, 1));
    }
    start(&mut world, gang("a", 4, 2));
    world.wait(11 * MINUTE);
    assert!(
        world.leader.why("a-0").contains("nodes that come free in 2 cliques are saved for it"),
        "{}",
        world.leader.why("a-0")
    );
    for number in 0..4 {
        end(&mut world, &format!("s{number}"));
        start(&mut world, group(&format!("t{number}"), 1));
    }
    assert_eq!((world.running("a").len(), world.running("t").len()), (4, 0));
}

#[test]
fn segments_that_differ_are_matched_to_the_racks_that_suit_them() {
    let mut world = World::new(&[2, 2]);
    ["rack1-node1", "rack1-node2"]
        .iter()
        .for_each(|node| world.patch(Kind::Node, node, json!({"metadata": {"labels": {"fast": "yes"}}})));
    let mut set = job_set("a", 1, 2);
    let choosy = set["spec"]["replicatedJobs"][0].clone().with(json!({"name": "serve", "template": {"spec": {"template": {"spec": {"nodeSelector": {"fast": "yes"}}}}}}));
    set["spec"]["replicatedJobs"].as_array_mut().unwrap().push(choosy);
    start(&mut world, set);
    assert_eq!((racks(&world, "a-train"), racks(&world, "a-serve")), (vec![2], vec![1]));
}

#[test]
fn the_later_completions_of_a_job_wait_for_no_other() {
    let (mut world, workload) = (World::new(&[2]), gang("a", 2, 2).with(json!({"spec": {"completions": 6}})));
    start(&mut world, workload.clone());
    assert_eq!(world.running("a").len(), 2);
    delete_pods(&mut world, "a");
    let kind = Kind::Workload(world.settings.workloads.kind_of(&workload).unwrap());
    world.patch(kind, "a", json!({"status": {"succeeded": 2}}));
    pods_of(&gang("a", 6, 2)).into_iter().skip(3).take(2).for_each(|pod| world.create(pod));
    world.wait(SECOND);
    assert_eq!(world.running("a").len(), 1);
}

#[test]
fn gangs_that_block_each_others_quota_hold_nothing_and_name_the_one_to_suspend() {
    for segment in [4, 2] {
        let (mut world, jobs) = (World::new(&[4, 4]), [gang("a", 4, segment), gang("b", 4, segment)]);
        set_quota(&mut world, 16, 16);
        for (job, made) in jobs.iter().zip([3, 1]) {
            world.create(job.clone());
            pods_of(job).into_iter().take(made).for_each(|pod| world.create(pod));
        }
        world.wait(2 * SECOND);
        assert_eq!(world.held("").len(), 0);
        for pod in ["a-0", "b-0"] {
            let why = world.leader.why(pod);
            assert!(why.starts_with("QuotaShort") && why.ends_with("suspend the Job b"), "{why}");
        }
        set_quota(&mut world, 16, 12);
        end(&mut world, "b");
        world.create(pods_of(&jobs[0]).remove(3));
        world.wait(SECOND);
        assert_eq!(world.running("a").len(), 4);
    }
}

#[test]
fn a_drained_node_that_a_group_needs_back_is_guarded_before_it_returns() {
    let (mut world, workload) = (World::new(&[2]), group("a", 2));
    start(&mut world, workload.clone());
    let node = world.running("a")["a-1"].clone();
    world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": true}}));
    delete_pods(&mut world, "a-1");
    world.create(pods_of(&workload).remove(1));
    world.wait(20 * MINUTE);
    assert_eq!(world.tainted(), [&node]);
    world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": null}}));
    world.wait(SECOND);
    assert_eq!((world.running("a").len(), world.tainted().len()), (2, 0));
}

#[test]
fn a_reservation_ends_for_a_pod_that_never_becomes_ready_and_for_an_index_that_has_failed() {
    let mut world = World::new(&[2]);
    world.create(pod("lone", &indexed(0, 4).annotated(annotation::SIZE, 2)));
    world.settle();
    world.patch(Kind::Pod, "lone", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    world.wait(59 * MINUTE);
    assert_eq!(world.held("").len(), 2);
    world.wait(2 * MINUTE);
    assert_eq!(world.held("").len(), 1);

    let (mut world, workload) = (World::new(&[3]), gang("a", 3, 3));
    start(&mut world, workload.clone());
    let kind = Kind::Workload(world.settings.workloads.kind_of(&workload).unwrap());
    world.patch(kind, "a", json!({"status": {"failedIndexes": "1-2"}}));
    ["a-1", "a-2"].iter().for_each(|pod| delete_pods(&mut world, pod));
    assert_eq!(world.held("").len(), 1);
}

#[test]
fn a_segment_that_needs_other_nodes_gets_them_while_a_later_one_has_no_pods_yet() {
    let (mut world, workload) = (World::new(&[1, 1, 1, 1]), gang("a", 3, 1));
    world.create(workload.clone());
    world.create(pods_of(&workload).remove(0));
    world.wait(6 * MINUTE);
    assert_eq!(world.held("").len(), 1);
    world.create(pods_of(&workload).remove(1));
    world.wait(SECOND);
    assert_eq!((world.running("a").len(), world.held("").len()), (2, 3));
}

#[test]
fn the_second_wave_of_a_job_in_a_job_set_needs_no_room_for_the_first() {
    let split = |pods| {
        let jobs = json!([{"name": "w", "replicas": 1, "template": {"spec": gang("a", pods, 2).with(json!({"spec": {"completions": 8}}))["spec"]}}]);
        job_set("a", 1, 1).with(json!({"spec": {"replicatedJobs": jobs}}))
    };
    let mut world = World::new(&[2, 2]);
    world.create(split(4));
    world.create(
        cliquet_simulation::controllers::jobs_of(&split(4))
            .remove(0)
            .with(json!({"status": {"succeeded": 4}})),
    );
    pods_of(&split(8)).into_iter().skip(4).for_each(|pod| world.create(pod));
    world.wait(SECOND);
    assert_eq!(world.running("a").len(), 4);
}

#[test]
fn a_job_that_waits_for_a_later_phase_of_its_job_set_is_later_too() {
    let mut set = job_set("a", 1, 2);
    let first = set["spec"]["replicatedJobs"][0].clone();
    let after = |name, other, status| {
        first.clone().with(json!({"name": name, "dependsOn": [{"name": other, "status": status}]}))
    };
    set["spec"]["replicatedJobs"] =
        json!([first, after("next", "train", "Complete"), after("beside", "next", "Ready")]);
    let mut world = World::new(&[2]);
    world.create(set.clone());
    pods_of(&set).into_iter().take(2).for_each(|pod| world.create(pod));
    world.wait(SECOND);
    assert_eq!(world.running("a").len(), 2);
}

#[test]
fn nodes_that_are_saved_for_another_do_not_keep_a_running_gang_from_becoming_whole() {
    let (mut world, workload) = (World::new(&[1, 1, 1]), gang("a", 2, 1));
    start(&mut world, workload.clone());
    start(
        &mut world,
        with_template(at_priority(gang("all", 3, 1), 5), json!({"spec": {"preemptionPolicy": "Never"}})),
    );
    world.wait(11 * MINUTE);
    let node = world.running("a-1")["a-1"].clone();
    world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": true}}));
    delete_pods(&mut world, "a-1");
    world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": null}}));
    world.wait(SECOND);
    world.create(pods_of(&workload).remove(1));
    world.wait(SECOND);
    assert_eq!(world.running("a-").len(), 2);
}

#[test]
fn a_small_job_is_spared_where_a_wide_victim_frees_enough_of_its_rack() {
    let mut world = World::new(&[2, 2]);
    let in_rack = |workload, rack| {
        with_template(workload, json!({"spec": {"nodeSelector": {"nvidia.com/gpu.clique": clique_id(rack)}}}))
    };
    start(&mut world, in_rack(group("small", 1), 1));
    start(&mut world, in_rack(ranked("top", 1, 9), 2));
    start(&mut world, gang("wide", 2, 1));
    start(&mut world, at_priority(gang("a", 2, 1), 5));
    assert_eq!((evicted(&world), world.running("a").len()), (vec!["wide-0", "wide-1"], 2));
}

#[test]
fn a_job_that_is_replaced_by_a_smaller_one_is_told_its_own_number_of_segments() {
    let mut world = World::new(&[1, 1, 1]);
    start(&mut world, gang("a", 3, 1));
    world.delete_workload(&gang("a", 3, 1));
    ["a-0", "a-1", "a-2"].iter().for_each(|pod| world.delete(Kind::Pod, pod));
    while let Some((kind, key)) = world.todo.pop_first() {
        world.react(kind, &key);
    }
    start(&mut world, gang("a", 2, 1));
    assert_eq!(world.get(Kind::Pod, "a-1").unwrap()["metadata"]["annotations"][annotation::SEGMENTS], "2");
}

#[test]
fn invariant_3_a_leader_that_knows_only_an_earlier_attempt_leaves_the_marks_of_a_later_one() {
    let mut world = World::new(&[1, 1]);
    let marks = |world: &World| {
        Vec::from_iter((1..=2).map(|rack| world.ledger(&clique_id(rack)).domains[0].reserving.clone()))
    };
    let run_without_commit = |world: &mut World, leader: &mut Leader| {
        for _ in 0..6 {
            let writes = leader.plan(world.now);
            writes
                .iter()
                .filter(|it| it.purpose != Purpose::CommitGang)
                .for_each(|it| _ = leader.send(world, it));
        }
    };
    world.submit(gang("a", 2, 1));
    let mut former = Leader::elected(&world);
    run_without_commit(&mut world, &mut former);
    let (earlier, name) = (marks(&world), world.all(Kind::Gang).next().unwrap().name().to_owned());

    world.patch(Kind::Gang, &name, json!({"spec": {"phase": "Aborted"}}));
    let mut current = Leader::elected(&world);
    run_without_commit(&mut world, &mut current);
    let later = marks(&world);
    assert!(later.iter().all(Option::is_some) && later != earlier);

    former.watch(&world, Kind::Clique);
    run_without_commit(&mut world, &mut former);
    assert_eq!(marks(&world), later);
}
