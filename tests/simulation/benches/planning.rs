//! How long the planner takes over one new group, among 280 racks of 18 nodes, and over one event.

use std::time::{Duration, Instant};

use cliquet_api::names::annotation;
use cliquet_planner::Settings;
use cliquet_planner::model::{Kind, Object};
use cliquet_planner::writes::Purpose;
use cliquet_simulation::build::*;
use cliquet_simulation::controllers::pods_of;
use cliquet_simulation::world::World;
use serde_json::{Value, json};

const RACKS: usize = 280;
const SAMPLES: usize = 500;

fn group(name: &str, pods: usize, gpus: u32) -> Value {
    stateful_set(name, pods, &indexed(0, gpus).annotated(annotation::SCOPE, "workload"))
}

/// Times the plan that searches for the group's clique, by making it again and again without its writes.
fn measure(world: &mut World, cluster: &str, pods: usize, gpus: u32) {
    let workload = group(&format!("probe-{cluster}-{pods}"), pods, gpus);
    world.submit(workload.clone());
    let mut leader = std::mem::take(&mut world.leader);
    leader.catch_up(world);
    leader.plan(world.now).iter().for_each(|write| _ = leader.send(world, write));
    let fits = leader.plan(world.now).iter().any(|write| write.purpose == Purpose::RecordClique);
    let outcome = if fits {
        "placed"
    } else {
        leader.why(pods_of(&workload)[0].name()).split(':').next().unwrap_or_default()
    };
    let outcome = outcome.to_owned();
    // Writing the claims and the template is no part of the search.
    let others = leader.plan(world.now).into_iter().filter(|write| write.purpose != Purpose::RecordClique);
    others.for_each(|write| _ = leader.send(world, &write));
    let first = world
        .get(Kind::Pod, pods_of(&workload)[0].name())
        .map(|pod| Object::read(Kind::Pod, pod, Default::default()));
    let first = first.unwrap().unwrap();
    let mut times: Vec<_> = (0..SAMPLES)
        .map(|_| {
            // Only a group that has changed gets a full search.
            leader.snapshot.apply(first.clone().deleted());
            leader.snapshot.apply(first.clone());
            (Instant::now(), leader.plan(world.now)).0.elapsed()
        })
        .collect();
    times.sort();
    let millis = |time: Duration| time.as_secs_f64() * 1000.0;
    let (median, tail) = (millis(times[SAMPLES / 2]), millis(times[SAMPLES * 99 / 100]));
    println!("| {cluster} | {pods} x {gpus} GPUs | {outcome} | {median:.2} ms | {tail:.2} ms |");
    world.leader = leader;
    world.delete_workload(&workload);
    pods_of(&workload).iter().for_each(|pod| world.delete(Kind::Pod, pod.name()));
    world.wait(Duration::from_secs(30));
}

/// Times the plan that follows a change to one running Pod, in a cluster whose racks are all but full.
fn measure_event(racks: usize, queue: usize) {
    let mut world = World::new(&vec![18; racks]);
    (0..racks).for_each(|rack| world.submit(group(&format!("filler-{rack}"), 17, 4)));
    world.wait(Duration::from_secs(1));
    (0..queue).for_each(|number| world.submit(group(&format!("waiting-{number}"), 4, 4)));
    // By now a clique is being saved for the first of them.
    world.wait(Settings::default().backfill_patience * 2);
    let mut leader = std::mem::take(&mut world.leader);
    let mut times: Vec<_> = (0..SAMPLES)
        .map(|number| {
            let conditions =
                json!([{"type": "Ready", "status": if number % 2 == 0 { "False" } else { "True" }}]);
            world.patch(Kind::Pod, "filler-9-0", json!({"status": {"conditions": conditions}}));
            let start = Instant::now();
            leader.watch(&world, Kind::Pod);
            leader.plan(world.now);
            start.elapsed()
        })
        .collect();
    times.sort();
    println!("| {racks} | {queue} | {:.0?} | {:.0?} |", times[SAMPLES / 2], times[SAMPLES * 99 / 100]);
}

fn main() {
    println!("| Racks | Waiting groups | One event, median | 99th percentile |\n|---|---|---|---|");
    [(28, 0), (RACKS, 0), (28, 10), (RACKS, 10)]
        .into_iter()
        .for_each(|(racks, queue)| measure_event(racks, queue));
    println!();
    let mut world = World::new(&[18; RACKS]);
    println!("| Cluster | Group | Outcome | Median | 99th percentile |\n|---|---|---|---|---|");
    for (pods, gpus) in [(4, 4), (18, 4), (72, 1)] {
        measure(&mut world, "empty", pods, gpus);
    }
    let mut rng = fastrand::Rng::with_seed(1);
    (0..RACKS).for_each(|rack| world.submit(group(&format!("filler-{rack}"), rng.usize(10..=17), 4)));
    world.wait(Duration::from_secs(1));
    for pods in [4, 18] {
        measure(&mut world, "busy", pods, 4);
    }
}
