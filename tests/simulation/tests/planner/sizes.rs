//! Who is in a group, and how much room it gets.

use cliquet_simulation::controllers::jobs_of;

use crate::*;

/// The nodes that its domain holds once only the workload's first GPU Pod exists.
fn reserved_by_first_pod(objects: Vec<Value>, workload: &Value) -> usize {
    let mut world = World::new(&[18]);
    objects.into_iter().for_each(|object| world.create(object));
    let has_index = |pod: &Value| pod["metadata"]["annotations"][annotation::INDEX].is_string();
    world.create(pods_of(workload).into_iter().find(has_index).unwrap());
    world.wait(3 * SECOND);
    world.held(world.all(Kind::Pod).next().unwrap()["metadata"]["labels"]["cliquet.dev/domain"].text()).len()
}

#[test]
fn the_first_pod_of_every_example_reserves_its_whole_domain() {
    let names = [
        "stateful-set",
        "job",
        "job-set",
        "leader-worker-set",
        "mpi-job",
        "pytorch-job",
        "ray-cluster",
        "grove",
    ];
    for (name, nodes) in names.map(|name| (name, 4)).into_iter().chain([("deployment", 2)]) {
        assert_eq!(reserved_by_first_pod(example(name), &example(name)[0]), nodes, "{name}");
    }
}

#[test]
fn without_its_crd_a_workload_is_sized_by_its_pods_or_their_controller() {
    let (leaders, set) = (&example("leader-worker-set")[0], &example("job-set")[0]);
    assert_eq!(reserved_by_first_pod(Vec::new(), leaders), 4);
    assert_eq!(reserved_by_first_pod(jobs_of(set), set), 4);
}

#[test]
fn a_job_set_and_its_jobs_are_not_counted_twice() {
    let mut set = example("job-set").remove(0);
    let template = &mut set["spec"]["replicatedJobs"][0]["template"]["spec"]["template"];
    *template = indexed(0, 4);
    assert_eq!(reserved_by_first_pod([jobs_of(&set), vec![set.clone()]].concat(), &set), 8);
}

#[test]
fn a_job_reserves_only_for_the_completions_that_remain() {
    let job = job("j", 6, &indexed(0, 4)).with(json!({"status": {"succeeded": 4}}));
    assert_eq!(reserved_by_first_pod(vec![job.clone()], &job), 2);
}

#[test]
fn the_size_annotation_overrules_the_owner() {
    for size in [2, 7] {
        let set = stateful_set("s", 4, &indexed(0, 4).annotated(annotation::SIZE, size));
        assert_eq!(reserved_by_first_pod(vec![set.clone()], &set), size);
    }
}

#[test]
fn owners_from_one_helm_install_share_a_clique_though_the_second_comes_late() {
    let mut world = World::new(&[2, 5]);
    let from_helm = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}});
    world.submit(deployment("leader", 1, &indexed(0, 1)).with(from_helm.clone()));
    world.wait(SECOND / 2);
    start(&mut world, stateful_set("worker", 4, &indexed(0, 4)).with(from_helm));
    assert_eq!((world.running("").len(), racks(&world, "")), (5, vec![2]));
}

#[test]
fn pods_of_different_shapes_take_as_few_nodes_as_fit() {
    let mut world = World::new(&[18]);
    world.submit(deployment("small", 3, &indexed(0, 1)));
    start(&mut world, stateful_set("large", 3, &indexed(0, 3)));
    assert_eq!((world.running("").len(), world.held("").len()), (6, 3));
}

#[test]
fn a_group_of_unknown_size_waits_for_quiet_takes_the_emptiest_clique_and_is_told() {
    let mut world = World::new(&[2, 5, 3]);
    for name in ["a", "b"] {
        world.create(pod(name, &indexed(0, 4)));
        world.wait(SECOND * 3 / 2);
        assert!(world.running("").is_empty());
    }
    world.wait(SECOND);
    assert_eq!((world.running("").len(), racks(&world, "")), (2, vec![2]));
    assert!(world.leader.events[&("a".to_owned(), Topic::Size)].contains("not all-or-nothing"));
}

#[test]
fn a_reservation_is_tainted_until_it_lapses() {
    let mut world = World::new(&[4]);
    world.create(pod("only", &indexed(0, 4).annotated(annotation::SIZE, 4)));
    world.wait(4 * MINUTE);
    assert_eq!((world.held("").len(), world.tainted().len()), (4, 3));
    world.wait(2 * MINUTE);
    assert_eq!((world.held("").len(), world.tainted().len()), (1, 0));
}

#[test]
fn a_reservation_outlasts_a_pod_that_is_slow_to_become_ready() {
    let mut world = World::new(&[4]);
    world.create(pod("slow", &indexed(0, 4).annotated(annotation::SIZE, 4)));
    world.wait(SECOND);
    world.patch(Kind::Pod, "slow", json!({"status": {"conditions": []}}));
    world.wait(59 * MINUTE);
    assert_eq!(world.held("").len(), 4);
}

#[test]
fn gpus_that_come_by_dra_claim_are_counted_unless_only_monitored() {
    let mut world = World::new(&[3]);
    world.create(device_class("gpu.nvidia.com"));
    let request = json!({"name": "gpus", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}});
    let template = object("resource.k8s.io/v1", "ResourceClaimTemplate", "two");
    world.create(template.with(json!({"spec": {"spec": {"devices": {"requests": [request]}}}})));
    let watch_all = json!({"name": "all", "exactly": {"deviceClassName": "gpu.nvidia.com", "allocationMode": "All", "adminAccess": true}});
    let template = object("resource.k8s.io/v1", "ResourceClaimTemplate", "monitor");
    world.create(template.with(json!({"spec": {"spec": {"devices": {"requests": [watch_all]}}}})));
    for node in ["rack1-node2", "rack1-node3"] {
        let claims = json!([{"name": "all", "resourceClaimTemplateName": "monitor"}]);
        world
            .create(pod(node, &plain(0)).with(json!({"spec": {"nodeName": node, "resourceClaims": claims}})));
        let devices = vec![json!({"name": "gpu", "attributes": {"type": {"string": "gpu"}}}); 4];
        let spec = json!({"driver": "gpu.nvidia.com", "nodeName": node, "pool": {}, "devices": devices});
        world.create(object("resource.k8s.io/v1", "ResourceSlice", node).with(json!({"spec": spec})));
    }
    let spec = json!({
        "resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "two"}],
        "containers": [{"name": "main", "resources": {"claims": [{"name": "gpus"}]}}],
    });
    start(&mut world, with_template(group("g", 4), json!({"spec": spec})));
    let nodes: Vec<_> = world.running("g").into_values().collect();
    assert_eq!(nodes, ["rack1-node2", "rack1-node2", "rack1-node3", "rack1-node3"]);
}

#[test]
fn a_later_segment_is_reserved_whole_too() {
    let split = indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 3);
    let in_two_waves =
        job("j", 3, &split).with(json!({"spec": {"completions": 6}, "status": {"succeeded": 3}}));
    let sized = stateful_set("s", 6, &split.clone().annotated(annotation::SIZE, 3));
    for (owner, all) in [(in_two_waves, job("j", 6, &split)), (sized.clone(), sized)] {
        let mut world = World::new(&[18]);
        world.create(owner);
        world.create(pods_of(&all).remove(3));
        world.wait(SECOND);
        assert_eq!(world.held("").len(), 3, "{}", all["kind"]);
    }
}

#[test]
fn pods_that_have_succeeded_or_belong_to_a_later_phase_need_no_room() {
    let set = example("job-set").remove(0);
    let nearly_done: Vec<_> =
        jobs_of(&set).into_iter().map(|job| job.with(json!({"status": {"succeeded": 3}}))).collect();
    assert_eq!(reserved_by_first_pod([nearly_done, vec![set.clone()]].concat(), &set), 1);

    let torch = example("pytorch-job")
        .remove(0)
        .with(json!({"status": {"replicaStatuses": {"Worker": {"succeeded": 2}}}}));
    assert_eq!(reserved_by_first_pod(vec![torch.clone()], &torch), 2);

    let phase = |name| json!({"name": name, "replicas": 1, "template": {"spec": job(name, 3, &indexed(0, 4))["spec"]}});
    let second = phase("second").with(json!({"dependsOn": [{"name": "first", "status": "Complete"}]}));
    let phased = set.with(json!({"spec": {"replicatedJobs": [phase("first"), second]}}));
    assert_eq!(reserved_by_first_pod(vec![phased.clone()], &phased), 3);
}

#[test]
fn missing_pods_are_taken_to_get_the_tolerations_that_admission_gave_the_others() {
    let (mut world, set) = (World::new(&[4]), example("leader-worker-set").remove(0));
    let taint = json!({"key": "nvidia.com/gpu", "effect": "NoSchedule"});
    (1..=4).for_each(|number| {
        world.patch(Kind::Node, &node_name(1, number), json!({"spec": {"taints": [taint]}}))
    });
    world.create(
        pods_of(&set)
            .remove(0)
            .with(json!({"spec": {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}})),
    );
    world.create(set);
    world.wait(SECOND);
    assert_eq!(world.held("").len(), 4);
}

#[test]
fn a_pod_that_keeps_crashing_does_not_keep_its_reservation() {
    let mut world = World::new(&[4]);
    world.create(pod("broken", &indexed(0, 4).annotated(annotation::SIZE, 4)));
    world.wait(SECOND);
    let crashing = json!({"conditions": [], "containerStatuses": [{"name": "main", "restartCount": 3}]});
    world.patch(Kind::Pod, "broken", json!({"status": crashing}));
    world.wait(6 * MINUTE);
    assert_eq!(world.held("").len(), 1);
}
