//! A plan looks only at what has changed, and must come to what a look at everything would.

use cliquet_api::resources::Isolation;
use cliquet_planner::Settings;
use fastrand::Rng;

use crate::*;

const RACKS: [usize; 6] = [2, 4, 3, 4, 2, 3];

fn any_pod(world: &World, rng: &mut Rng) -> String {
    let names: Vec<_> = world.all(Kind::Pod).map(|pod| pod.name().to_owned()).collect();
    rng.choice(names).unwrap_or_default()
}

fn new_group(name: &str, rng: &mut Rng) -> Value {
    let mut template = indexed(0, [2, 4, 4][rng.usize(..3)]).annotated(annotation::SCOPE, "workload");
    template = template.with(json!({"spec": {"priority": rng.i32(0..6) / 4}}));
    if rng.u8(..4) == 0 {
        template = template.annotated(LINGER, "");
    }
    if rng.u8(..4) == 0 {
        template = template.with(json!({"spec": {"nodeSelector": {"fast": "true"}}}));
    }
    stateful_set(name, rng.usize(1..=5), &template)
}

fn disturb(world: &mut World, rng: &mut Rng, step: usize) {
    let (node, victim) = (rng.choice(world.nodes.keys()).unwrap().clone(), any_pod(world, rng));
    let sets = Kind::all(Default::default()).find(|kind| kind.resource().kind == "StatefulSet").unwrap();
    let workload = victim.split('-').next().unwrap_or_default();
    match rng.usize(..12) {
        0..4 => world.submit(new_group(&format!("g{step}"), rng)),
        4 => (0..5).for_each(|ordinal| world.delete(Kind::Pod, &format!("{workload}-{ordinal}"))),
        5 => stop_lingering(world, &victim),
        6 => world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": rng.u8(..3) == 0}})),
        7 => world.patch(Kind::Node, &node, json!({"metadata": {"labels": {"fast": "true"}}})),
        8 => world.create(pod(&format!("p{step}-0"), &plain(2)).with(json!({"spec": {"nodeName": node}}))),
        9 => world.patch(sets, workload, json!({"spec": {"replicas": rng.usize(1..=5)}})),
        10 => world.add_node(&node_name(rng.usize(1..=RACKS.len() + 1), 100 + step)),
        _ => world.wait(6 * MINUTE),
    }
}

#[test]
fn a_review_of_everything_finds_nothing_that_the_plans_before_it_missed() {
    let mut waiting = 0;
    for seed in 0..std::env::var("PROPTEST_CASES").map_or(6, |text| text.parse().unwrap()) {
        let isolation = [Isolation::Domain, Isolation::Channel][seed as usize % 2];
        let mut world = World::with_settings(&RACKS, Settings { isolation, ..Settings::default() });
        let mut rng = Rng::with_seed(seed);
        for step in 0..60 {
            disturb(&mut world, &mut rng, step);
            world.wait(2 * SECOND);
            let told = world.leader.events.clone();
            world.leader.touch_all();
            assert_eq!(world.leader.plan(world.now), [], "seed {seed}, step {step}");
            let news: Vec<_> =
                world.leader.events.iter().filter(|(id, text)| told.get(id) != Some(text)).collect();
            assert!(news.is_empty(), "seed {seed}, step {step}: {news:?} after {:?}", told.get(news[0].0));
            waiting += usize::from(told.values().any(|text| text.starts_with("NoRoom")));
        }
    }
    assert!(waiting > 100, "only {waiting} steps had a queue");
}
