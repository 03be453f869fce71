//! Pods that claim a hand-written ComputeDomain, with the opt-in and without.

use cliquet_api::names::label;
use cliquet_api::reason::Reason;
use cliquet_planner::report::ailments::ailing_groups;

use crate::*;

fn opted_in(racks: &[usize], test: impl Fn(World)) {
    under_both_drivers(racks, |mut world| {
        world.places_claims = true;
        world.create(hand_written("train", 0, "Single"));
        test(world);
    });
}

fn untied(pods: usize) -> Value {
    stateful_set("train", pods, &claiming("train-channel"))
}

/// How many Pods run in each rack that has any.
fn spread(world: &World, prefix: &str) -> Vec<usize> {
    let running = world.running(prefix);
    racks(world, prefix)
        .into_iter()
        .map(|rack| running.values().filter(|it| rack_of(it) == rack).count())
        .collect()
}

/// The scheduler binds these Pods of `train`, and finds no node for the others.
fn schedule(world: &mut World, workload: Value, nodes: &[&str]) {
    start(world, workload.clone());
    for (index, pod) in pods_of(&workload).iter().enumerate() {
        match nodes.get(index) {
            Some(node) => world.bind(pod.name(), node),
            None => world.refuse_to_bind(pod.name()),
        }
    }
    world.wait(10 * SECOND);
}

fn ailments(world: &World) -> Vec<(Reason, i64)> {
    ailing_groups(&world.leader.snapshot, &world.settings)
        .iter()
        .map(|it| (it.reason, it.wasted_gpus))
        .collect()
}

#[test]
fn a_group_with_clique_affinity_takes_the_rack_that_holds_it_all_and_the_next_waits_whole() {
    opted_in(&[4, 4], |mut world| {
        ["rack1-node1", "rack1-node2"].iter().for_each(|node| occupy(&mut world, node, 4));
        start(&mut world, tied_to_one_clique("train", 4));
        assert_eq!((spread(&world, "train"), racks(&world, "train")), (vec![4], vec![2]));
        world.create(hand_written("next", 0, "Single"));
        start(&mut world, tied_to_one_clique("next", 3));
        assert!(world.running("next").is_empty());
        assert_told(&world, "next-0", "NoRoom");
        end(&mut world, "train");
        world.wait(10 * SECOND);
        assert_eq!(spread(&world, "next"), [3]);
        end(&mut world, "next");
        world.wait(MINUTE);
        assert!(world.held("").is_empty() && world.tainted().is_empty());
        assert_eq!(world.all(Kind::ComputeDomain).count(), 2);
    });
}

#[test]
fn a_pod_opts_in_by_itself() {
    under_both_drivers(&[1, 2], |mut world| {
        world.create(hand_written("train", 0, "Single"));
        start(&mut world, annotate(tied_to_one_clique("train", 2), annotation::PLACEMENT, "allocator"));
        assert_eq!(spread(&world, "train"), [2]);
    });
}

#[test]
fn without_affinity_a_domain_takes_the_fewest_racks_evenly_and_starts_whole() {
    for (pods, wanted) in [(4, vec![4]), (6, vec![3, 3]), (9, vec![3, 3, 3])] {
        opted_in(&[4, 4, 4], |mut world| {
            ["rack1-node1", "rack1-node2"].iter().for_each(|node| occupy(&mut world, node, 4));
            start(&mut world, untied(pods));
            assert_eq!(world.running("train").is_empty(), pods == 9);
            delete_pods(&mut world, "plain");
            assert_eq!(spread(&world, "train"), wanted);
        });
    }
}

#[test]
fn a_replacement_returns_to_its_own_segment_under_a_new_leader() {
    opted_in(&[4, 4], |mut world| {
        start(&mut world, untied(6));
        let before = Vec::from_iter(world.running("train").values().map(|it| rack_of(it)));
        ["train-0", "train-5"].iter().for_each(|pod| world.delete(Kind::Pod, pod));
        world.leader = Leader::elected(&world);
        run_for(&mut world, &untied(6), 10 * SECOND);
        assert_eq!(Vec::from_iter(world.running("train").values().map(|it| rack_of(it))), before);
    });
}

#[test]
fn jobs_that_are_each_tied_to_a_clique_share_a_domain_and_start_together() {
    opted_in(&[3, 3], |mut world| {
        let selector =
            json!({"matchExpressions": [{"key": "jobset.sigs.k8s.io/job-key", "operator": "Exists"}]});
        let mut template =
            claiming("train-channel").with(pod_affinity("podAffinity", label::CLIQUE, selector));
        let jobs = json!([{"name": "w", "replicas": 2, "template": {"spec": job("", 2, &template)["spec"]}}]);
        let set = object("jobset.x-k8s.io/v1alpha2", "JobSet", "train")
            .with(json!({"spec": {"replicatedJobs": jobs}}));
        ["rack1-node1", "rack1-node2"].iter().for_each(|node| occupy(&mut world, node, 4));
        world.create(set.clone());
        for mut pod in pods_of(&set) {
            // As the API server resolves `matchLabelKeys`.
            let own = json!({"jobset.sigs.k8s.io/job-key": pod["metadata"]["labels"]["jobset.sigs.k8s.io/job-key"]});
            template = pod_affinity("podAffinity", label::CLIQUE, json!({"matchLabels": own}));
            pod["spec"]["affinity"] = template["spec"]["affinity"].take();
            world.create(pod);
        }
        world.wait(10 * SECOND);
        assert!(world.running("train").is_empty());
        delete_pods(&mut world, "plain");
        assert_eq!(
            [spread(&world, "train-w-0"), spread(&world, "train-w-1"), spread(&world, "train")],
            [vec![2], vec![2], vec![2, 2]]
        );
    });
}

#[test]
fn room_is_kept_for_pods_that_their_owner_makes_one_after_the_other() {
    opted_in(&[2, 3], |mut world| {
        let set =
            tied_to_one_clique("train", 3).with(json!({"spec": {"podManagementPolicy": "OrderedReady"}}));
        world.create(set.clone());
        for pod in pods_of(&set) {
            world.create(pod);
            world.wait(5 * SECOND);
            assert_eq!((racks(&world, "train"), world.held("train").len()), (vec![2], 3));
        }
        assert_eq!(spread(&world, "train"), [3]);
    });
}

/// Each example has the index, which gives way here to a claim as NVIDIA's users write it.
#[test]
fn every_kind_of_workload_starts_whole_in_one_rack() {
    fn by_hand(value: &mut Value) {
        let is_ours = |key: &String| key == annotation::INDEX || key.starts_with("cliquet.dev/");
        match value {
            Value::Array(items) => items.iter_mut().for_each(by_hand),
            Value::Object(fields) => {
                fields.retain(|key, _| !is_ours(key));
                if fields.contains_key("containers") {
                    fields.insert(
                        "resourceClaims".into(),
                        claiming("train-channel")["spec"]["resourceClaims"].take(),
                    );
                }
                fields.values_mut().for_each(by_hand);
            }
            _ => {}
        }
    }
    let kinds = [
        "stateful-set",
        "deployment",
        "job",
        "job-set",
        "leader-worker-set",
        "mpi-job",
        "pytorch-job",
        "ray-cluster",
        "grove",
        "volcano-job",
    ];
    for kind in kinds {
        let mut workload = example(kind).pop().unwrap();
        by_hand(&mut workload);
        let has_gpus = |pod: &Value| pod.to_string().contains(cliquet_api::names::GPU);
        let (workers, launchers): (Vec<_>, Vec<_>) = pods_of(&workload).into_iter().partition(has_gpus);
        opted_in(&[workers.len() - 1, workers.len()], |mut world| {
            world.create(workload.clone());
            for pod in launchers.iter().chain(&workers) {
                world.create(pod.clone());
                world.wait(SECOND);
            }
            world.wait(10 * SECOND);
            assert_eq!((spread(&world, ""), racks(&world, "")), (vec![workers.len()], vec![2]), "{kind}");
            for launcher in launchers.iter().map(|it| world.get(Kind::Pod, it.name()).unwrap()) {
                assert!(
                    launcher["spec"]["schedulingGates"].items().is_empty()
                        && launcher["spec"]["affinity"].is_null(),
                    "{kind}"
                );
            }
        });
    }
}

#[test]
fn a_pod_with_other_claims_only_loses_the_gate() {
    opted_in(&[1], |mut world| {
        world.create(nic_template());
        let asked = pod("other", &claiming("nic"));
        world.create(asked.clone());
        assert_eq!(world.get(Kind::Pod, "other").unwrap()["spec"]["schedulingGates"].items().len(), 1);
        world.settle();
        let stored = world.get(Kind::Pod, "other").unwrap();
        assert_eq!(stored["spec"].clone().with(json!({"schedulingGates": null})), asked["spec"]);
        assert!(
            stored["spec"]["schedulingGates"].items().is_empty()
                && stored["metadata"]["annotations"].is_null()
        );
    });
}

#[test]
fn a_pod_that_comes_before_its_domain_says_so_and_then_starts() {
    opted_in(&[2], |mut world| {
        start(&mut world, tied_to_one_clique("late", 2));
        world.wait(10 * SECOND);
        assert_told(&world, "late-0", "late-channel does not exist");
        world.create(hand_written("late", 0, "Single"));
        world.wait(10 * SECOND);
        assert_eq!(spread(&world, "late"), [2]);
    });
}

#[test]
fn a_stranded_group_is_reported_with_the_opt_in_as_its_cure_and_that_works() {
    under_both_drivers(&[2, 4], |mut world| {
        world.create(hand_written("train", 0, "Single"));
        let set = tied_to_one_clique("train", 4);
        schedule(&mut world, set.clone(), &["rack1-node1", "rack1-node2"]);
        assert_eq!((ailments(&world), evicted(&world).len()), (vec![(Reason::Stranded, 8)], 0));
        assert_told(&world, "train", label::PLACE_CLAIMS);
        assert!(!conditions(&world, "Ready").iter().any(|it| it.starts_with("True")));
        world.places_claims = true;
        delete_pods(&mut world, "train");
        run_for(&mut world, &set, 10 * SECOND);
        assert_eq!((spread(&world, "train"), ailments(&world)), (vec![4], vec![]));
    });
}

#[test]
fn a_group_in_more_racks_than_it_needs_is_reported_and_one_that_needs_them_is_not() {
    let (few, many) = (
        ["rack1-node1", "rack1-node2", "rack2-node1"],
        ["rack1-node1", "rack1-node2", "rack2-node1", "rack2-node2"],
    );
    for (nodes, wanted) in [(&few[..], vec![(Reason::Split, 4)]), (&many, vec![])] {
        under_both_drivers(&[3, 3], |mut world| {
            world.create(hand_written("train", 0, "Single"));
            schedule(&mut world, untied(nodes.len()), nodes);
            assert_eq!(ailments(&world), wanted);
        });
    }
}

#[test]
fn opting_in_under_a_running_group_evicts_nothing_and_a_replacement_joins_its_rack() {
    under_both_drivers(&[2, 4], |mut world| {
        world.create(hand_written("train", 0, "Single"));
        let set = tied_to_one_clique("train", 3);
        schedule(&mut world, set.clone(), &["rack2-node1", "rack2-node2", "rack2-node3"]);
        world.places_claims = true;
        world.delete(Kind::Pod, "train-1");
        run_for(&mut world, &set, MINUTE);
        assert_eq!(
            (spread(&world, "train"), racks(&world, "train"), evicted(&world).len()),
            (vec![3], vec![2], 0)
        );
    });
}

#[test]
fn it_preempts_and_is_preempted_whole() {
    opted_in(&[3, 3], |mut world| {
        start(&mut world, untied(6));
        world.create(hand_written("urgent", 0, "Single"));
        start(&mut world, with_template(tied_to_one_clique("urgent", 2), json!({"spec": {"priority": 10}})));
        run_for(&mut world, &untied(6), 20 * SECOND);
        assert_eq!(
            (spread(&world, "urgent"), evicted(&world).len(), world.running("train").len()),
            (vec![2], 6, 0)
        );
    });
}

#[test]
fn a_drain_moves_only_the_segment_in_its_rack() {
    opted_in(&[3, 3, 3], |mut world| {
        start(&mut world, untied(6));
        let (before, now) = (world.running("train"), world.now);
        let rack = rack_of(&before["train-0"]);
        world.create(drain(rack, now, false));
        run_for(&mut world, &untied(6), MINUTE);
        assert_eq!((spread(&world, "train"), evicted(&world).len()), (vec![3, 3], 3));
        assert!(
            !racks(&world, "train").contains(&rack) && world.running("train")["train-5"] == before["train-5"]
        );
        assert!(move_phases(&world).is_empty());
    });
}

fn job_set(jobs: &[(&str, usize, usize)], template: &Value) -> Value {
    let jobs = jobs.iter().map(|(name, replicas, pods)| {
        json!({"name": name, "replicas": replicas, "template": {"spec": job("", *pods, template)["spec"]}})
    });
    object("jobset.x-k8s.io/v1alpha2", "JobSet", "train")
        .with(json!({"spec": {"replicatedJobs": Vec::from_iter(jobs)}}))
}

#[test]
fn room_is_kept_for_a_later_job_that_has_the_same_affinity() {
    opted_in(&[2, 6], |mut world| {
        let tie = pod_affinity("podAffinity", label::CLIQUE, json!({"matchLabels": {"tie": "one"}}));
        let template =
            claiming("train-channel").with(tie).with(json!({"metadata": {"labels": {"tie": "one"}}}));
        let set = job_set(&[("first", 1, 2), ("second", 1, 4)], &template)
            .with(json!({"spec": {"startupPolicy": {"startupPolicyOrder": "InOrder"}}}));
        world.create(set.clone());
        for pod in pods_of(&set) {
            world.create(pod);
            world.wait(5 * SECOND);
        }
        assert_eq!(spread(&world, "train"), [6]);
    });
}

#[test]
fn a_segment_whose_pods_come_later_has_a_node_for_each() {
    for gpus in [4, 1] {
        opted_in(&[4, 4], |mut world| {
            let template =
                with_claim(gpus, json!({"name": "imex", "resourceClaimTemplateName": "train-channel"}));
            let set = stateful_set("train", 6, &template)
                .with(json!({"spec": {"podManagementPolicy": "OrderedReady"}}));
            world.create(set.clone());
            for pod in pods_of(&set) {
                world.create(pod);
                world.wait(5 * SECOND);
                assert_eq!(
                    world.held("train").len(),
                    6,
                    "{gpus} {:?} {:?}",
                    world.running("train"),
                    world.leader.written
                );
            }
            assert_eq!(spread(&world, "train"), [3, 3]);
        });
    }
}

#[test]
fn pods_stay_in_the_racks_that_kueue_chose_for_them() {
    for (first, second) in [(4, 2), (2, 2)] {
        opted_in(&[4, 4], |mut world| {
            let set = untied(first + second);
            world.create(set.clone());
            let nodes = (1..=first).map(|it| node_name(1, it)).chain((1..=second).map(|it| node_name(2, it)));
            for (pod, node) in pods_of(&set).into_iter().zip(nodes) {
                world.create(crate::kueue::assigned(pod, &node));
            }
            world.wait(10 * SECOND);
            assert_eq!(spread(&world, "train"), [first, second]);
        });
    }
}

#[test]
fn workloads_that_select_different_racks_each_get_their_own() {
    opted_in(&[4, 4], |mut world| {
        for rack in [1, 2] {
            let selector = json!({"spec": {"nodeSelector": {label::CLIQUE: clique_id(rack)}}});
            world.submit(deployment(&format!("part{rack}"), 2, &claiming("train-channel").with(selector)));
        }
        world.wait(10 * SECOND);
        assert_eq!(
            [racks(&world, "part1"), racks(&world, "part2"), spread(&world, "part")],
            [vec![1], vec![2], vec![2, 2]]
        );
    });
}

#[test]
fn a_further_workload_that_its_domains_rack_cannot_hold_starts_whole_in_another() {
    opted_in(&[4, 4], |mut world| {
        occupy(&mut world, "rack2-node1", 4);
        start(
            &mut world,
            with_template(untied(1), json!({"spec": {"nodeSelector": {label::CLIQUE: clique_id(1)}}})),
        );
        start(&mut world, stateful_set("later", 4, &claiming("train-channel")));
        world.wait(10 * SECOND);
        assert!(world.running("later").is_empty());
        delete_pods(&mut world, "plain");
        assert_eq!(spread(&world, "later"), [4]);
    });
}

#[test]
fn no_replica_that_fits_a_rack_is_cut() {
    opted_in(&[5, 5], |mut world| {
        start(&mut world, job_set(&[("prefill", 1, 2), ("decode", 2, 2)], &claiming("train-channel")));
        world.wait(10 * SECOND);
        for replica in ["prefill-0", "decode-0", "decode-1"] {
            assert_eq!(spread(&world, &format!("train-{replica}")), [2], "{replica}");
        }
    });
}

#[test]
fn gpu_nodes_of_another_model_do_not_make_racks_seem_larger() {
    opted_in(&[3, 3], |mut world| {
        let other = json!({"metadata": {"labels": {label::GPU_MODEL: "L4", label::CLIQUE: null}}});
        world.create(node("rack9-node1").with(other));
        start(&mut world, untied(4));
        assert_eq!(spread(&world, "train"), [2, 2]);
    });
}

#[test]
fn a_launcher_is_told_by_having_no_gpu_of_any_kind() {
    opted_in(&[2], |mut world| {
        world.create(nic_template());
        let mut launcher = pod(
            "launcher",
            &with_claim(0, json!({"name": "imex", "resourceClaimTemplateName": "train-channel"})),
        );
        let claims = launcher["spec"]["resourceClaims"].as_array_mut().unwrap();
        claims.push(json!({"name": "nic", "resourceClaimTemplateName": "nic"}));
        world.create(launcher);
        let mut worker = pod("worker", &claiming("train-channel"));
        worker["spec"]["containers"][0]["resources"]["limits"] = json!({"nvidia.com/pgpu": "4"});
        world.create(worker);
        world.wait(10 * SECOND);
        let gates = |name| world.get(Kind::Pod, name).unwrap()["spec"]["schedulingGates"].items().len();
        assert_eq!((gates("launcher"), gates("worker")), (0, 1));
    });
}

#[test]
fn a_deployment_that_serves_is_not_stranded_by_further_pods_that_find_no_node() {
    under_both_drivers(&[2], |mut world| {
        world.create(hand_written("train", 0, "Single"));
        let servers = deployment("train", 3, &claiming("train-channel"));
        schedule(&mut world, servers, &["rack1-node1", "rack1-node2"]);
        assert_eq!(ailments(&world), []);
    });
}

#[test]
fn a_move_ends_when_its_workload_has_gone_and_its_domain_stays() {
    opted_in(&[2, 2], |mut world| {
        start(&mut world, untied(2));
        let (rack, now) = (racks(&world, "train")[0], world.now);
        world.create(drain(rack, now, false));
        world.wait(5 * SECOND);
        assert_eq!(move_phases(&world), ["Arriving"]);
        end(&mut world, "train");
        world.wait(MINUTE);
        assert!(move_phases(&world).is_empty());
    });
}
