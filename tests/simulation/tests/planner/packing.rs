//! A group that fits is placed, whatever its mix of sizes and constraints.

use cliquet_api::names::label;
use cliquet_simulation::brute_force::{Occupied, fits, takes};
use fastrand::Rng;

use crate::*;

fn selecting(template: Value, key: &str) -> Value {
    template.with(json!({"spec": {"nodeSelector": {key: "yes"}}}))
}

fn label_node(world: &mut World, node: &str, key: &str) {
    world.patch(Kind::Node, node, json!({"metadata": {"labels": {key: "yes"}}}));
}

/// Creates them as one group, whose Pods are named `p0` and so on.
fn create_group(world: &mut World, templates: &[Value]) {
    for (number, template) in templates.iter().enumerate() {
        world.create(pod(
            &format!("p{number}"),
            &template.clone().annotated(annotation::SIZE, templates.len()),
        ));
    }
}

#[test]
fn a_pod_that_may_use_either_node_leaves_the_one_that_its_sibling_needs() {
    let mut world = World::new(&[2]);
    for (node, key) in [("rack1-node1", "ssd"), ("rack1-node1", "pool"), ("rack1-node2", "pool")] {
        label_node(&mut world, node, key);
    }
    create_group(&mut world, &[selecting(indexed(0, 4), "pool"), selecting(indexed(0, 4), "ssd")]);
    world.wait(SECOND);
    assert_eq!(
        Vec::from_iter(world.running("p").into_values()),
        ["rack1-node2", "rack1-node1"],
        "{}",
        world.leader.why("p0")
    );
}

#[test]
fn replacements_that_come_together_are_packed_as_well() {
    let mut world = World::new(&[3]);
    for (node, key) in [("rack1-node2", "ssd"), ("rack1-node2", "pool"), ("rack1-node3", "pool")] {
        label_node(&mut world, node, key);
    }
    world.create(pod("first", &indexed(0, 4).annotated(annotation::SIZE, 1)));
    world.wait(SECOND);
    create_group(&mut world, &[selecting(indexed(0, 4), "pool"), selecting(indexed(0, 4), "ssd")]);
    world.wait(SECOND);
    assert_eq!(world.running("p").len(), 2, "{}", world.leader.why("p1"));
}

fn with_cpus(mut template: Value, cpus: u32) -> Value {
    template["spec"]["containers"][0]["resources"]["limits"]["cpu"] = json!(cpus.to_string());
    template
}

fn any_rack(rng: &mut Rng) -> World {
    let mut world = World::new(&[rng.usize(2..=4)]);
    for node in Vec::from_iter(world.nodes.keys().cloned()) {
        ["a", "b"].into_iter().filter(|_| rng.u8(..3) > 0).for_each(|key| label_node(&mut world, &node, key));
        let taints =
            Vec::from_iter((rng.u8(..5) == 0).then(|| json!({"key": "special", "effect": "NoSchedule"})));
        let allocatable = json!({"cpu": rng.u32(6..=10).to_string()});
        world.patch(
            Kind::Node,
            &node,
            json!({"spec": {"taints": taints}, "status": {"allocatable": allocatable}}),
        );
        if rng.u8(..4) == 0 {
            occupy(&mut world, &node, rng.u32(1..=2));
        }
    }
    world
}

fn any_pod(rng: &mut Rng) -> Value {
    let template = with_cpus(indexed(0, [1, 1, 1, 2, 2, 3][rng.usize(..6)]), rng.u32(1..=5));
    let apart = pod_affinity("podAntiAffinity", label::HOSTNAME, json!({"matchLabels": {"lone": "yes"}}));
    match rng.u8(..8) {
        0 | 1 => selecting(template, "a"),
        2 | 3 => selecting(template, "b"),
        4 | 5 => template.with(json!({"spec": {"tolerations": [{"key": "special", "operator": "Exists"}]}})),
        6 => template.with(apart).with(json!({"metadata": {"labels": {"lone": "yes"}}})),
        _ => template,
    }
}

fn occupied(world: &World, keeps: impl Fn(&Value) -> bool) -> Vec<Occupied<'_>> {
    let on = |node: &Value| {
        world.all(Kind::Pod).filter(|pod| pod["spec"]["nodeName"] == node.name() && keeps(pod)).collect()
    };
    world.all(Kind::Node).map(|node| (node, on(node))).collect()
}

#[test]
fn placement_agrees_with_brute_force_on_small_racks() {
    let mut counts = [0; 3];
    for seed in 0..std::env::var("PROPTEST_CASES").map_or(400, |text| text.parse().unwrap()) {
        let mut rng = Rng::with_seed(seed);
        let mut world = any_rack(&mut rng);
        let mut templates = Vec::new();
        while templates.len() < world.nodes.len() + 1 + seed as usize % 2 {
            templates.extend(vec![any_pod(&mut rng); rng.usize(1..=2)]);
        }
        let pods = Vec::from_iter(&templates);
        let [fits_now, fits_ever] =
            [true, false].map(|keeps| fits(&world, &pods, &mut occupied(&world, |_| keeps)));
        create_group(&mut world, &templates);
        world.wait(SECOND);

        let (running, why) =
            (world.running("p").into_keys().filter(|it| !it.starts_with("plain")), world.leader.why("p0"));
        assert_eq!(running.count(), if fits_now { templates.len() } else { 0 }, "seed {seed}: {why}");
        assert!(
            fits_now || why.starts_with("NoRoom") || (why.starts_with("TooLarge") && !fits_ever),
            "seed {seed}: {why}"
        );
        for (node, mut pods) in occupied(&world, |_| true) {
            while let Some(last) = pods.pop().filter(|pod| !pod.name().starts_with("plain")) {
                assert!(
                    takes(&world, &(node, pods.clone()), last),
                    "seed {seed}: {} is on {}",
                    last.name(),
                    node.name()
                );
            }
        }
        counts[usize::from(fits_now) + usize::from(fits_ever)] += 1;
    }
    assert!(counts.iter().all(|count| *count > 10), "never, later and now: {counts:?}");
}

#[test]
fn a_search_that_is_cut_off_says_so_and_not_that_the_group_cannot_fit() {
    // No two of 19 Pods fit on one of the 18 nodes. No two Pods or nodes are alike, so only trying shows that.
    let mut world = World::new(&[18]);
    for (number, node) in Vec::from_iter(world.nodes.keys().cloned()).iter().enumerate() {
        world.patch(
            Kind::Node,
            node,
            json!({"status": {"allocatable": {"cpu": (140 + number).to_string()}}}),
        );
    }
    create_group(&mut world, &Vec::from_iter((0..19).map(|number| with_cpus(indexed(0, 1), 80 + number))));
    world.wait(SECOND);
    let why = world.leader.why("p0");
    assert!(
        why.starts_with("SearchLimit: ") && why.contains("may fit") && why.contains(&clique_id(1)),
        "{why}"
    );
}

#[test]
fn a_large_group_of_a_few_kinds_is_told_for_certain() {
    let lone = |template: Value| {
        let apart = pod_affinity("podAntiAffinity", label::HOSTNAME, json!({"matchLabels": {"lone": "yes"}}));
        template.with(apart).with(json!({"metadata": {"labels": {"lone": "yes"}}}))
    };
    for (leader, worker, workers) in [
        (with_cpus(indexed(0, 4), 8), indexed(0, 4), 18),
        (indexed(0, 2), indexed(0, 3), 18),
        (lone(with_cpus(indexed(0, 1), 8)), lone(indexed(0, 1)), 18),
    ] {
        let mut world = World::new(&[18, 18]);
        create_group(&mut world, &[vec![leader], vec![worker; workers]].concat());
        world.wait(SECOND);
        assert!(world.leader.why("p0").starts_with("TooLarge"), "{}", world.leader.why("p0"));
    }
}

#[test]
fn a_leader_and_workers_whose_rules_no_rack_can_meet_are_told_for_certain() {
    let rule = json!({"maxSkew": 1, "topologyKey": label::HOSTNAME, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}});
    let spread = indexed(0, 1).with(json!({"spec": {"topologySpreadConstraints": [rule]}}));
    let drawn = indexed(0, 1).with(pod_affinity(
        "podAffinity",
        label::CLIQUE,
        json!({"matchLabels": {"app": "absent"}}),
    ));
    for (leader, worker, reason) in [(spread.clone(), spread, "TooLarge"), (indexed(0, 1), drawn, "NoRoom")] {
        let mut world = World::new(&[18, 18]);
        create_group(&mut world, &[vec![with_cpus(leader, 8)], vec![worker; 18]].concat());
        world.wait(SECOND);
        assert!(world.leader.why("p0").starts_with(reason), "{}", world.leader.why("p0"));
    }
}

#[test]
fn a_small_pod_goes_first_if_that_draws_the_large_ones_into_its_rack() {
    let mut world = World::new(&[1, 2]);
    let labelled = |template: Value| template.with(json!({"metadata": {"labels": {"app": "train"}}}));
    world.create(pod("earlier", &labelled(plain(4))).with(json!({"spec": {"nodeName": "rack1-node1"}})));
    let drawn = pod_affinity("podAffinity", label::CLIQUE, json!({"matchLabels": {"app": "train"}}));
    create_group(&mut world, &[labelled(indexed(0, 1)), labelled(indexed(0, 4)).with(drawn)]);
    world.wait(SECOND);
    assert_eq!(world.running("p").len(), 2, "{}", world.leader.why("p0"));
}
