//! Every eviction is needed, and costs the workload nothing where the fault was ours.

use cliquet_simulation::world::UNSCHEDULABLE;

use crate::*;

const TRACKING: &str = "batch.kubernetes.io/job-tracking";

fn full_rack() -> World {
    let mut world = World::new(&[3]);
    start(&mut world, ranked("low", 3, 0));
    world
}

/// Creates a workload and only its first Pod.
fn begin(world: &mut World, workload: Value) {
    let first = pods_of(&workload).remove(0);
    world.create(workload);
    world.create(first);
    world.wait(10 * SECOND);
}

fn ordered(set: Value) -> Value {
    set.with(json!({"spec": {"podManagementPolicy": "OrderedReady"}}))
}

#[test]
fn nobody_is_preempted_for_pods_that_only_an_annotation_promises() {
    let mut world = full_rack();
    let template = indexed(1, 4).annotated(annotation::SIZE, 3).with(json!({"spec": {"priority": 5}}));
    for name in ["a", "b"] {
        world.create(pod(name, &template));
        world.wait(MINUTE);
        assert_eq!(evicted(&world), [""; 0]);
        assert!(world.leader.why("a").contains("nobody is preempted"), "{}", world.leader.why("a"));
    }
    world.create(pod("c", &template));
    world.wait(SECOND);
    assert_eq!((evicted(&world).len(), world.groups()["nvlink-1"].len()), (3, 3));
}

#[test]
fn nobody_is_preempted_for_pods_that_their_controller_should_have_made_by_now() {
    let mut world = full_rack();
    begin(&mut world, ranked("urgent", 3, 5));
    assert_eq!(evicted(&world), [""; 0]);
    let overstated = json!({"metadata": {"annotations": {annotation::SIZE: "3"}}});
    begin(&mut world, ordered(with_template(ranked("short", 2, 5), overstated)));
    assert_eq!(evicted(&world), [""; 0]);
}

#[test]
fn nobody_is_preempted_for_a_group_that_lacks_a_volume_or_cannot_have_its_claims() {
    let (mut world, workload) = (full_rack(), ranked("urgent", 2, 5));
    let volume =
        json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "none"}}]}});
    world.create(pods_of(&workload).remove(1).with(volume));
    begin(&mut world, workload);
    world.refused = Some(Kind::ResourceClaim);
    start(&mut world, ranked("claimless", 3, 5));
    assert_eq!(evicted(&world), [""; 0]);
}

#[test]
fn a_group_that_starts_in_stages_preempts_once_its_quota_would_admit_the_rest() {
    let of_class = |class| json!({"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [class]}]}});
    // Each with what the first Pod uses, and a scope.
    for (resource, one, spec, binds) in [
        ("requests.nvidia.com/gpu", 4, json!({}), true),
        ("limits.cpu", 2, json!({"scopes": ["NotTerminating"]}), true),
        ("cpu", 2, of_class("high"), true),
        ("count/pods", 1, json!({}), true),
        ("count/resourceclaims.resource.k8s.io", 1, json!({}), true),
        ("compute-domain-default-channel.nvidia.com.deviceclass.resource.k8s.io/devices", 1, json!({}), true),
        ("pods", 1, of_class("other"), false),
        ("pods", 1, json!({"scopes": ["Terminating"]}), false),
        ("count/secrets", 1, json!({}), false),
    ] {
        let mut world = full_rack();
        let status = |pods: i32| json!({"hard": {resource: (one * pods).to_string()}, "used": {resource: one.to_string()}});
        world.create(object("v1", "ResourceQuota", "team").with(json!({"spec": spec, "status": status(2)})));
        let mut set =
            ordered(with_template(ranked("urgent", 3, 5), json!({"spec": {"priorityClassName": "high"}})));
        set["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = json!("2");
        begin(&mut world, set);
        let why = world.leader.why("urgent-0");
        let is_named = why.contains("ResourceQuota team") && why.contains(resource);
        assert_eq!((evicted(&world).is_empty(), is_named), (binds, binds), "{resource}: {why}");
        world.patch(Kind::ResourceQuota, "team", json!({"status": status(3)}));
        world.wait(SECOND);
        assert_eq!((evicted(&world).len(), world.running("urgent").len()), (3, 1), "{resource}");
    }
}

#[test]
fn an_owner_promises_nothing_until_it_has_made_a_pod_nor_for_pods_of_another_priority() {
    let mut world = full_rack();
    let high = json!({"spec": {"priority": 5, "priorityClassName": "high"}});
    world.create(ordered(stateful_set("idle", 2, &indexed(1, 4).with(high.clone()))));
    world.create(pod("bare", &indexed(1, 4).with(high.clone())));
    let group =
        json!({"size": 3, "leaderTemplate": indexed(2, 4).with(high), "workerTemplate": indexed(2, 4)});
    let spec = json!({"replicas": 1, "startupPolicy": "LeaderReady", "leaderWorkerTemplate": group});
    begin(
        &mut world,
        object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "set").with(json!({"spec": spec})),
    );
    assert_eq!(evicted(&world), [""; 0]);
    assert!(world.leader.why("set-0").contains("PriorityClass"), "{}", world.leader.why("set-0"));
}

#[test]
fn quota_is_asked_for_the_volumes_to_come_and_not_again_for_pods_that_exist() {
    let quota = |resource: &str, hard: &str, used: &str| {
        object("v1", "ResourceQuota", "team")
            .with(json!({"status": {"hard": {resource: hard}, "used": {resource: used}}}))
    };
    let claim = json!({"metadata": {"name": "data"}, "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": "1Ti"}}}});
    let set = ordered(ranked("urgent", 3, 5)).with(json!({"spec": {"volumeClaimTemplates": [claim]}}));
    for (hard, victims) in [("2Ti", 0), ("3Ti", 3)] {
        let mut world = full_rack();
        world.create(quota("fast.storageclass.storage.k8s.io/requests.storage", hard, "1Ti"));
        world.create(object("v1", "PersistentVolumeClaim", "data-urgent-0"));
        begin(&mut world, set.clone());
        assert_eq!(evicted(&world).len(), victims, "{}", world.leader.why("urgent-0"));
    }
    let mut world = full_rack();
    world.create(quota("pods", "3", "3"));
    let gated = json!({"spec": {"schedulingGates": [{"name": "grove.io/podgang"}]}});
    pods_of(&set).into_iter().skip(1).for_each(|pod| world.create(pod.with(gated.clone())));
    begin(&mut world, set);
    assert_eq!(evicted(&world).len(), 3);
}

#[test]
fn a_group_goes_whole_to_the_rack_of_the_only_volume_that_one_of_its_pods_could_get() {
    let (mut world, workload) = (World::new(&[2, 2, 3]), group("g", 2));
    world.create(
        object("storage.k8s.io/v1", "StorageClass", "local")
            .with(json!({"provisioner": "kubernetes.io/no-provisioner"})),
    );
    for (node, size) in [("rack2-node1", "1Gi"), ("rack3-node2", "2Gi")] {
        let reach = json!({"required": {"nodeSelectorTerms": [{"matchFields": [cliquet_api::claims::node_pin(node)]}]}});
        let spec = json!({"storageClassName": "local", "capacity": {"storage": size}, "nodeAffinity": reach});
        world.create(object("v1", "PersistentVolume", node).with(json!({"spec": spec})));
    }
    let spec = json!({"storageClassName": "local", "resources": {"requests": {"storage": "2Gi"}}});
    world.create(object("v1", "PersistentVolumeClaim", "data").with(json!({"spec": spec})));
    let volume =
        json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}});
    world.create(pods_of(&workload).remove(1).with(volume));
    begin(&mut world, workload);
    assert_eq!((racks(&world, "g"), &*world.running("g")["g-1"]), (vec![3], "rack3-node2"));
}

#[test]
fn a_bound_pod_is_not_evicted_if_its_job_could_fail_for_that() {
    for (action, evictions) in [("FailJob", 0), ("Ignore", 1)] {
        let (mut world, template) =
            (World::new(&[1, 1]), indexed(0, 4).annotated(annotation::PLACEMENT, "scheduler"));
        let workload = job("j", 2, &template)
            .with(json!({"spec": {"podFailurePolicy": {"rules": [{"action": action}]}}}));
        let pods = pods_of(&workload);
        world.create(workload);
        for (pod, node) in pods.into_iter().zip(["rack1-node1", "rack2-node1"]) {
            crate::peers::bind(&mut world, pod, "nvlink-0", node);
        }
        world.wait(2 * MINUTE);
        assert_eq!(evicted(&world).len(), evictions, "{}", world.leader.why("j-1"));
    }
}

#[test]
fn a_group_that_the_scheduler_has_refused_preempts_no_further_rack() {
    let mut world = World::new(&[1, 1]);
    ["first", "second"].into_iter().for_each(|name| start(&mut world, ranked(name, 1, 0)));
    let workload =
        with_template(ranked("urgent", 1, 5), json!({"metadata": {"annotations": {UNSCHEDULABLE: ""}}}));
    start(&mut world, workload.clone());
    world.wait(MINUTE + 5 * SECOND);
    world.create(pods_of(&workload).remove(0));
    world.wait(5 * SECOND);
    assert_eq!(evicted(&world), ["first-0", "urgent-0"]);
}

#[test]
fn a_preemption_that_has_not_begun_is_dropped_with_its_cause() {
    let mut world = full_rack();
    world.refused = Some(Kind::Pod);
    start(&mut world, ranked("urgent", 3, 5));
    (0..3).for_each(|number| world.remove(Kind::Pod, &format!("urgent-{number}")));
    world.refused = None;
    world.wait(MINUTE);
    assert_eq!(world.running("low").len(), 3);
}

fn refused_job(world: &mut World) {
    let workload = job("j", 1, &indexed(0, 4).annotated(UNSCHEDULABLE, ""));
    world.create(pods_of(&workload).remove(0).with(json!({"metadata": {"finalizers": [TRACKING]}})));
    world.create(workload);
    world.wait(SECOND);
}

#[test]
fn a_jobs_pod_that_we_pinned_wrongly_goes_without_being_counted() {
    let mut world = World::new(&[2]);
    refused_job(&mut world);
    world.wait(2 * MINUTE);
    // One that the Job still tracks would stay, terminating, until it had been counted as failed.
    assert_eq!((world.get(Kind::Pod, "j-0"), evicted(&world)), (None, vec!["j-0"]));
}

#[test]
fn a_pod_that_is_bound_just_before_its_eviction_is_tracked_by_its_job_again() {
    let mut world = World::new(&[2]);
    refused_job(&mut world);
    let finalizers =
        |world: &World| world.get(Kind::Pod, "j-0").unwrap()["metadata"]["finalizers"].items().to_vec();
    let mut dying = Leader::elected(&world);
    dying.plan(world.now);
    dying.plan(world.now + 2 * MINUTE).iter().for_each(|write| _ = world.execute(write));
    assert!(finalizers(&world).is_empty());
    world.patch(Kind::Pod, "j-0", json!({"metadata": {"annotations": {UNSCHEDULABLE: null}}}));
    world.leader = Leader::elected(&world);
    world.wait(SECOND);
    assert_eq!((finalizers(&world), world.running("j").len()), (vec![json!(TRACKING)], 1));
}

#[test]
fn a_pod_is_not_evicted_unless_its_controller_is_known_to_replace_it() {
    let mut world = World::new(&[1]);
    let owner = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": "w", "uid": "w", "controller": true});
    let step =
        indexed(0, 4).annotated(UNSCHEDULABLE, "").with(json!({"metadata": {"ownerReferences": [owner]}}));
    world.create(pod("step", &step));
    world.wait(10 * MINUTE);
    assert!(evicted(&world).is_empty() && world.leader.why("step").contains("Workflow w"));
}

#[test]
fn a_pod_that_runs_its_init_containers_is_not_evicted_while_its_plugin_is_silent() {
    let mut world = World::new(&[1]);
    start(&mut world, group("g", 1));
    world.patch(Kind::Pod, "g-0", json!({"status": {"phase": "Pending"}}));
    world.remove(Kind::FabricNode, "rack1-node1");
    world.wait(10 * MINUTE);
    assert_eq!(evicted(&world), [""; 0]);
}

#[test]
fn a_group_that_is_refused_node_after_node_reaches_the_last_one() {
    let (mut world, workload) = (World::new(&[18]), group("g", 1));
    let pod = pods_of(&workload).remove(0).annotated(UNSCHEDULABLE, "");
    world.create(workload);
    let pins = (0..18).map(|_| {
        world.create(pod.clone());
        world.wait(SECOND);
        let pin = world.get(Kind::Pod, "g-0").unwrap()["metadata"]["annotations"][annotation::NODE].clone();
        world.wait(MINUTE + SECOND);
        pin.text().to_owned()
    });
    assert_eq!(pins.collect::<BTreeSet<_>>().len(), 18);
}

#[test]
fn a_resize_counts_as_the_scheduler_counts_it() {
    let cpu = |amount: &str| json!({"cpu": amount});
    // What the spec asks, what kubelet has allocated, what the container has, and whether 100 CPUs are left of 144.
    for (pending, [asked, allocated, applied], fits) in [
        (Some("Infeasible"), ["500", "1", "1"], true),
        (Some("Infeasible"), ["500", "100", "1"], false),
        (Some("Deferred"), ["100", "1", "1"], false),
        (None, ["1", "100", "1"], false),
        (None, ["1", "1", "100"], false),
        (None, ["1", "1", "1"], true),
    ] {
        let (requests, state) = (
            json!({"requests": cpu(asked)}),
            json!({"allocatedResources": cpu(allocated), "resources": {"requests": cpu(applied)}}),
        );
        let (main, statuses) =
            (json!({"name": "main"}), json!([state.clone().with(json!({"name": "main"}))]));
        let sized = main.clone().with(json!({"resources": requests}));
        let sidecar = sized.clone().with(json!({"restartPolicy": "Always"}));
        for (spec, status) in [
            (json!({"containers": [sized]}), json!({"containerStatuses": statuses})),
            (
                json!({"containers": [{"name": "idle"}], "initContainers": [sidecar]}),
                json!({"initContainerStatuses": statuses}),
            ),
            (json!({"containers": [main], "resources": requests}), state),
        ] {
            let mut world = World::new(&[1]);
            let conditions = Vec::from_iter(
                pending.map(|it| json!({"type": "PodResizePending", "status": "True", "reason": it})),
            );
            let running = json!({"spec": {"nodeName": "rack1-node1"}, "status": {"phase": "Running", "conditions": conditions}});
            world.create(pod("resized", &json!({"spec": spec, "status": status})).with(running));
            let mut workload = group("g", 1);
            workload["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] = cpu("100");
            start(&mut world, workload);
            assert_eq!(world.running("g").len(), usize::from(fits), "{pending:?}: {spec} {status}");
        }
    }
}

#[test]
fn a_preemption_within_a_namespace_names_both_sides() {
    let mut world = full_rack();
    start(&mut world, ranked("urgent", 3, 5));
    assert!(world.leader.events[&("low-0".to_owned(), Topic::Eviction)].contains("nvlink-urgent"));
}

#[test]
fn a_pod_is_told_that_it_was_preempted_only_once_it_has_been() {
    let mut world = full_rack();
    world.refused = Some(Kind::Pod);
    start(&mut world, ranked("urgent", 3, 5));
    let told =
        |world: &World| world.leader.events.keys().filter(|(_, topic)| *topic == Topic::Eviction).count();
    assert_eq!((evicted(&world).len(), told(&world)), (0, 0));
    world.refused = None;
    world.wait(MINUTE);
    assert_eq!((evicted(&world).len(), told(&world)), (3, 3));
}
