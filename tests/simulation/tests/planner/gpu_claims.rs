//! A GPU counts the same whether it is asked for as a resource or by a DRA claim.

use cliquet_api::names::GPU_DRIVER;
use cliquet_api::resources::Isolation;
use cliquet_planner::Settings;
use fastrand::Rng;

use crate::*;

fn gpus(count: u32) -> Value {
    json!({"devices": {"requests": [{"name": "gpus", "exactly": {"deviceClassName": GPU_DRIVER, "count": count}}]}})
}

/// One whose nodes offer their GPUs only through DRA, with a template `gpus-N` for each number.
fn world_of_claims(racks: &[usize], settings: Settings) -> World {
    let mut world = World::with_settings(racks, settings);
    world.create(device_class(GPU_DRIVER));
    for node in Vec::from_iter(world.nodes.keys().cloned()) {
        world.patch(Kind::Node, &node, json!({"status": {"allocatable": {"nvidia.com/gpu": null}}}));
        let devices = Vec::from_iter(
            (0..4).map(|it| json!({"name": format!("gpu-{it}"), "attributes": {"type": {"string": "gpu"}}})),
        );
        let spec = json!({"driver": GPU_DRIVER, "nodeName": node, "pool": {}, "devices": devices});
        world.create(object("resource.k8s.io/v1", "ResourceSlice", &node).with(json!({"spec": spec})));
    }
    for count in 1..=4 {
        let template = object("resource.k8s.io/v1", "ResourceClaimTemplate", &format!("gpus-{count}"));
        world.create(template.with(json!({"spec": {"spec": gpus(count)}})));
    }
    world
}

fn by_template(count: u32) -> Value {
    let status = json!({"resourceClaimStatuses": [{"name": "gpus", "resourceClaimName": "made"}]});
    with_claim(0, json!({"name": "gpus", "resourceClaimTemplateName": format!("gpus-{count}")}))
        .with(json!({"status": status}))
}

/// Plays a seeded history of groups and plain Pods, and notes all that was decided after each step.
fn decisions(mut world: World, seed: u64, asking: fn(u32) -> Value) -> Vec<String> {
    let mut rng = Rng::with_seed(seed);
    let steps = (0..14).map(|step| {
        let template =
            asking([1, 2, 3, 4, 4][rng.usize(..5)]).with(json!({"spec": {"priority": rng.i32(0..3)}}));
        match rng.u8(..8) {
            0 => end(&mut world, &format!("g{:02}", rng.usize(..=step))),
            1 => world.wait(Settings::default().backfill_patience),
            _ => {
                let template =
                    template.annotated(annotation::INDEX, step).annotated(annotation::CONTAINERS, "main");
                start(&mut world, stateful_set(&format!("g{step:02}"), rng.usize(1..=3), &template));
            }
        }
        let told = Vec::from_iter(world.all(Kind::Pod).map(|pod| world.leader.why(pod.name())));
        format!(
            "{:?}, evicted {:?}, tainted {:?}, told {told:?}",
            world.running(""),
            evicted(&world),
            world.tainted()
        )
    });
    steps.collect()
}

#[test]
fn preemption_backfill_and_the_order_of_nodes_are_the_same_either_way() {
    const RACKS: [usize; 3] = [2, 3, 3];
    let mut all = String::new();
    for seed in 0..12 {
        let isolation = [Isolation::Domain, Isolation::Channel][seed as usize % 2];
        let settings = Settings { isolation, ..Settings::default() };
        let by_resource = decisions(World::with_settings(&RACKS, settings.clone()), seed, plain);
        let by_claim = decisions(world_of_claims(&RACKS, settings), seed, by_template);
        for (step, (by_claim, by_resource)) in by_claim.iter().zip(&by_resource).enumerate() {
            assert_eq!(by_claim, by_resource, "seed {seed}, step {step}");
        }
        all.extend(by_resource);
    }
    assert!(all.contains("evicted [\"g") && all.contains("are saved for it"));
}

fn naming(claim: &str, size: usize) -> Value {
    with_claim(0, json!({"name": "gpus", "resourceClaimName": claim}))
        .annotated(annotation::INDEX, 0)
        .annotated(annotation::CONTAINERS, "main")
        .annotated(annotation::SIZE, size)
}

fn create_claim(world: &mut World, name: &str, count: u32) {
    world.create(object("resource.k8s.io/v1", "ResourceClaim", name).with(json!({"spec": gpus(count)})));
}

#[test]
fn pods_that_share_a_claim_take_its_gpus_once() {
    let mut world = world_of_claims(&[1], Settings::default());
    create_claim(&mut world, "shared", 4);
    ["a", "b"].into_iter().for_each(|name| world.create(pod(name, &naming("shared", 3))));
    world.wait(SECOND);
    assert_eq!(world.running("").len(), 2, "{}", world.leader.why("a"));
}

#[test]
fn a_pod_that_has_not_come_is_expected_to_need_a_claim_like_its_siblings() {
    for are_pods_early in [false, true] {
        let mut world = world_of_claims(&[1, 18], Settings::default());
        let names = ["a", "b", "c", "d"];
        names.iter().filter(|_| are_pods_early).for_each(|name| world.create(pod(name, &naming(name, 4))));
        for name in names {
            create_claim(&mut world, name, 4);
            (!are_pods_early).then(|| world.create(pod(name, &naming(name, 4))));
            world.wait(SECOND);
        }
        assert_eq!((racks(&world, ""), world.running("").len()), (vec![2], 4), "{are_pods_early}");
    }
}

#[test]
fn pods_with_a_claim_each_are_packed_as_tightly() {
    let mut world = world_of_claims(&[18], Settings::default());
    for node in (10..=18).map(|number| node_name(1, number)) {
        create_claim(&mut world, &node, 1);
        world.create(
            pod(&node, &with_claim(0, json!({"name": "gpus", "resourceClaimName": node})))
                .with(json!({"spec": {"nodeName": node}})),
        );
    }
    // The large ones must leave the empty nodes to pairs of the small.
    for (number, gpus) in [vec![3; 9], vec![2; 18]].concat().into_iter().enumerate() {
        let name = format!("p{number}");
        create_claim(&mut world, &name, gpus);
        world.create(pod(&name, &naming(&name, 27)));
    }
    world.wait(SECOND);
    assert_eq!(world.running("p").len(), 27, "{}", world.leader.why("p0"));
}

#[test]
fn a_claim_that_the_template_names_is_one_for_all_its_pods() {
    let mut world = world_of_claims(&[1], Settings::default());
    create_claim(&mut world, "all", 4);
    let set = stateful_set("g", 4, &naming("all", 4));
    world.create(cliquet_simulation::controllers::pods_of(&set).remove(0));
    world.create(set);
    world.wait(SECOND);
    assert_eq!(world.running("g").len(), 1, "{}", world.leader.why("g-0"));
}

#[test]
fn gpus_that_a_device_class_serves_as_a_resource_count_as_any_other() {
    for seed in 0..4 {
        let mut served = world_of_claims(&[3, 2], Settings::default());
        served.patch(
            Kind::DeviceClass,
            GPU_DRIVER,
            json!({"spec": {"extendedResourceName": "nvidia.com/gpu"}}),
        );
        assert_eq!(decisions(served, seed, plain), decisions(World::new(&[3, 2]), seed, plain));
    }
}

#[test]
fn a_tainted_gpu_is_counted_on_neither_way() {
    for template in [by_template(4), plain(4)] {
        let mut world = world_of_claims(&[2, 3], Settings::default());
        world.patch(
            Kind::DeviceClass,
            GPU_DRIVER,
            json!({"spec": {"extendedResourceName": "nvidia.com/gpu"}}),
        );
        let mut slice = world.get(Kind::ResourceSlice, "rack1-node2").unwrap().clone();
        slice["spec"]["devices"][3]["taints"] = json!([{"key": "xid", "effect": "NoSchedule"}]);
        world.replace(Kind::ResourceSlice, slice);
        start(
            &mut world,
            stateful_set(
                "a",
                2,
                &template.annotated(annotation::INDEX, 0).annotated(annotation::CONTAINERS, "main"),
            ),
        );
        assert_eq!(racks(&world, "a"), [2]);
    }
}
