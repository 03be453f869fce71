//! How long the planner takes over a gang among 280 racks, and how many switches gangs span on a half-full fleet.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use cliquet_api::names::annotation;
use cliquet_planner::model::Kind;
use cliquet_planner::writes::Purpose;
use cliquet_planner::{Settings, forecast};
use cliquet_simulation::build::*;
use cliquet_simulation::controllers::pods_of;
use cliquet_simulation::world::{Leader, World, key};
use serde_json::{Value, json};

const RACKS: usize = 280;
const RACKS_PER_LEAF: usize = 4;
const LEAVES_PER_SPINE: usize = 7;
const FLEETS: u64 = 10;
const SAMPLES: usize = 30;

/// A rack's spine and leaf. Clique ids say nothing of the network, so the racks are shuffled over it.
type Places = Vec<(usize, usize)>;

/// With a Pod on each of a random half of the racks. It returns the places of all, and the numbers of the free ones.
fn half_full(seed: u64) -> (World, Places, Vec<usize>) {
    let (mut world, mut rng) = (World::new(&[18; RACKS]), fastrand::Rng::with_seed(seed));
    let leaves = (0..RACKS).map(|rack| rack / RACKS_PER_LEAF);
    let (mut places, mut racks) =
        (Vec::from_iter(leaves.map(|leaf| (leaf / LEAVES_PER_SPINE, leaf))), Vec::from_iter(1..=RACKS));
    rng.shuffle(&mut places);
    rng.shuffle(&mut racks);
    for node in Vec::from_iter(world.nodes.keys().cloned()) {
        let (spine, leaf) = places[rack_of(&node) - 1];
        let labels = json!({"fabric.topograph.run/tier-1": spine.to_string(), "fabric.topograph.run/tier-0": leaf.to_string()});
        world.patch(Kind::Node, &node, json!({"metadata": {"labels": labels}}));
    }
    for rack in racks.split_off(RACKS / 2) {
        world.create(
            pod(&format!("busy-{rack}"), &plain(4)).with(json!({"spec": {"nodeName": node_name(rack, 1)}})),
        );
    }
    world.settle();
    (world, places, racks)
}

fn gang(racks: usize) -> Value {
    job("g", racks * 18, &indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 18))
}

/// Submits a gang, and returns a leader that has made its domains and claims but not chosen.
fn submit(world: &mut World, racks: usize) -> Leader {
    world.submit(gang(racks));
    let mut leader = Leader::elected(world);
    for _ in 0..3 {
        let writes = leader.plan(world.now).into_iter();
        let early = writes.filter(|it| {
            matches!(it.purpose, Purpose::CreateDomain | Purpose::CreateClaim | Purpose::CreateTemplate)
        });
        early.for_each(|write| _ = leader.send(world, &write));
    }
    leader
}

fn withdraw(world: &mut World, racks: usize) {
    pods_of(&gang(racks)).iter().for_each(|pod| world.delete(Kind::Pod, pod.name()));
    world.delete_workload(&gang(racks));
    world.wait(Duration::from_secs(30));
}

/// A full search is timed by planning again and again without the writes.
fn time(world: &mut World, racks: usize) {
    let mut leader = submit(world, racks);
    let is_placed = leader.plan(world.now).iter().any(|write| write.purpose == Purpose::ReserveGang);
    let domain = key(Kind::ComputeDomain, world.all(Kind::ComputeDomain).next().unwrap().name());
    let mut times = Vec::from_iter((0..SAMPLES).map(|_| {
        leader.snapshot.touch(Kind::ComputeDomain, &domain, Some(&domain));
        (Instant::now(), leader.plan(world.now)).0.elapsed()
    }));
    times.sort();
    println!(
        "| {racks} | {} | {:.1?} | {:.1?} |",
        if is_placed { "placed" } else { "waits" },
        times[SAMPLES / 2],
        times[SAMPLES - 1]
    );
    withdraw(world, racks);
}

fn spanned(places: &Places, racks: impl Iterator<Item = usize>) -> [usize; 2] {
    let (spines, leaves): (BTreeSet<_>, BTreeSet<_>) = racks.map(|rack| places[rack - 1]).unzip();
    [spines.len(), leaves.len()]
}

/// The fewest spines, and with those the fewest leaves, by trying every set of spines.
fn best_possible(places: &Places, free: &[usize], racks: usize) -> [usize; 2] {
    let sets = 1..1_usize << RACKS.div_ceil(RACKS_PER_LEAF * LEAVES_PER_SPINE);
    let spans = sets.filter_map(|set| {
        let mut by_leaf = vec![0; RACKS / RACKS_PER_LEAF];
        free.iter()
            .map(|rack| places[rack - 1])
            .filter(|(spine, _)| set >> spine & 1 == 1)
            .for_each(|(_, leaf)| by_leaf[leaf] += 1);
        by_leaf.sort_unstable_by(|one, other| other.cmp(one));
        let leaves = (1..=by_leaf.len()).find(|count| by_leaf[..*count].iter().sum::<usize>() >= racks)?;
        Some([set.count_ones() as usize, leaves])
    });
    spans.min().expect("half the fleet is free")
}

fn chosen(world: &mut World, racks: usize, settings: &Settings) -> impl Iterator<Item = usize> + use<> {
    let forecasts = forecast(&mut submit(world, racks).snapshot, settings, world.now);
    withdraw(world, racks);
    forecasts.into_iter().filter_map(|it| Some(rack_of(it.nodes.first()?)))
}

fn main() {
    println!("| Racks of the gang | Outcome | Median | Slowest |\n|---|---|---|---|");
    let mut world = half_full(0).0;
    [4, 64, 150].into_iter().for_each(|racks| time(&mut world, racks));

    let (sizes, blind) = (
        [2, 4, 16, 64],
        Settings { network_levels: vec!["example.com/absent".to_owned()], ..Settings::default() },
    );
    let mut sums = sizes.map(|_| [[0; 2]; 3]);
    for (mut world, places, free) in (0..FLEETS).map(half_full) {
        for (racks, sums) in sizes.into_iter().zip(&mut sums) {
            let [ours, blind] =
                [&Settings::default(), &blind].map(|it| spanned(&places, chosen(&mut world, racks, it)));
            for (sum, span) in sums.iter_mut().zip([ours, best_possible(&places, &free, racks), blind]) {
                *sum = [sum[0] + span[0], sum[1] + span[1]];
            }
        }
    }
    println!(
        "\n| Racks of the gang | Spines and leaves, Cliquet | The best possible | With no regard to the network |\n|---|---|---|---|"
    );
    for (racks, sums) in sizes.into_iter().zip(sums) {
        let means = sums.map(|sum| sum.map(|it| format!("{:.1}", it as f64 / FLEETS as f64)).join(", "));
        println!("| {racks} | {} |", means.join(" | "));
    }
}
