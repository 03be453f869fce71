//! Replays one seeded trace through the real planner, a packer that ignores racks, and Pod-affinity placement.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_allocator::model::Kind;
use cliquet_allocator::plan::Settings;
use cliquet_api::names::annotation;
use cliquet_simulation::build::*;
use cliquet_simulation::world::World;
use fastrand::Rng;

const RACKS: usize = 20;
const RACK: usize = 18;
const GROUPS: usize = 10_000;
/// A new group arrives whenever fewer than this many wait.
const QUEUE_DEPTH: usize = 40;
/// Nodes per group, and how many of a hundred groups have that size.
const SIZES: [(usize, usize); 8] = [(1, 20), (2, 20), (4, 20), (6, 8), (8, 14), (12, 6), (16, 7), (18, 5)];
const HOUR: u64 = 3600;

/// A way to place groups. Times are seconds.
trait Placer {
    fn submit(&mut self, group: usize, nodes: usize, now: u64);
    fn finish(&mut self, group: usize, nodes: usize, now: u64);
    /// The groups that have become whole, and those that hold nodes without being whole.
    fn place(&mut self, now: u64) -> (Vec<usize>, Vec<usize>);
}

struct Cliquet {
    world: World,
    epoch: jiff::Timestamp,
    missing: BTreeMap<usize, usize>,
}

impl Cliquet {
    fn advance(&mut self, now: u64) {
        self.world.now = self.epoch + Duration::from_secs(now);
    }
}

impl Placer for Cliquet {
    fn submit(&mut self, group: usize, nodes: usize, now: u64) {
        self.advance(now);
        let template = indexed(group, 4).annotated(annotation::SIZE, nodes);
        (0..nodes).for_each(|index| self.world.create(pod(&format!("{group}-{index}"), &template)));
        self.missing.insert(group, nodes);
    }

    fn finish(&mut self, group: usize, nodes: usize, now: u64) {
        self.advance(now);
        (0..nodes).for_each(|index| self.world.delete(Kind::Pod, &format!("{group}-{index}")));
    }

    fn place(&mut self, _: u64) -> (Vec<usize>, Vec<usize>) {
        self.world.settle();
        self.world.forget_history();
        self.world.leader.events.clear();
        self.world.leader.written.clear();
        let mut touched = BTreeSet::new();
        for group in self.world.started.drain(..).filter_map(|pod| pod.split('-').next()?.parse().ok()) {
            self.missing.entry(group).and_modify(|missing| *missing -= 1);
            touched.insert(group);
        }
        touched.into_iter().partition(|group| self.missing[group] == 0)
    }
}

/// One pool of nodes. After its patience, the head of the queue may no longer be overtaken.
struct IgnoringRacks {
    free: usize,
    queue: Vec<(usize, usize, u64)>,
    patience: u64,
}

impl Placer for IgnoringRacks {
    fn submit(&mut self, group: usize, nodes: usize, now: u64) {
        self.queue.push((group, nodes, now));
    }

    fn finish(&mut self, _: usize, nodes: usize, _: u64) {
        self.free += nodes;
    }

    fn place(&mut self, now: u64) -> (Vec<usize>, Vec<usize>) {
        let mut is_blocked = false;
        let started = self.queue.extract_if(.., |(_, nodes, since)| {
            let fits = !is_blocked && *nodes <= self.free;
            self.free -= if fits { *nodes } else { 0 };
            is_blocked |= !fits && now - *since >= self.patience;
            fits
        });
        (started.map(|(group, ..)| group).collect(), Vec::new())
    }
}

/// A group's first Pod takes any free node, and the rest follow into that rack as its nodes come free.
/// A group that is still not whole after an hour is restarted, as its owner would do.
struct PodAffinity {
    rng: Rng,
    free: [usize; RACKS],
    queue: Vec<Following>,
    racks: BTreeMap<usize, usize>,
}

struct Following {
    group: usize,
    nodes: usize,
    bound: usize,
    since: u64,
}

impl Placer for PodAffinity {
    fn submit(&mut self, group: usize, nodes: usize, now: u64) {
        self.queue.push(Following { group, nodes, bound: 0, since: now });
    }

    fn finish(&mut self, group: usize, nodes: usize, _: u64) {
        self.free[self.racks[&group]] += nodes;
    }

    fn place(&mut self, now: u64) -> (Vec<usize>, Vec<usize>) {
        for stuck in self.queue.iter_mut().filter(|it| it.bound > 0 && now - it.since >= HOUR) {
            self.free[self.racks[&stuck.group]] += std::mem::take(&mut stuck.bound);
        }
        for waiting in &mut self.queue {
            if waiting.bound == 0 {
                let nodes: Vec<_> =
                    (0..RACKS).flat_map(|rack| std::iter::repeat_n(rack, self.free[rack])).collect();
                let Some(rack) = self.rng.choice(nodes) else { continue };
                self.racks.insert(waiting.group, rack);
                waiting.since = now;
            }
            let free = &mut self.free[self.racks[&waiting.group]];
            let taken = (waiting.nodes - waiting.bound).min(*free);
            (*free, waiting.bound) = (*free - taken, waiting.bound + taken);
        }
        let whole = self.queue.extract_if(.., |it| it.bound == it.nodes).map(|it| it.group).collect();
        (whole, self.queue.iter().filter(|it| it.bound > 0).map(|it| it.group).collect())
    }
}

/// Each group's nodes and its run time, which is log-uniform from 10 minutes to 24 hours.
fn trace() -> Vec<(usize, u64)> {
    let mut rng = Rng::with_seed(1);
    let sizes: Vec<_> =
        SIZES.into_iter().flat_map(|(nodes, share)| std::iter::repeat_n(nodes, share)).collect();
    (0..GROUPS).map(|_| (sizes[rng.usize(..sizes.len())], (600.0 * 144f64.powf(rng.f64())) as u64)).collect()
}

/// Measures until the last group of the trace has arrived, since from then on the queue runs dry.
fn replay(name: &str, placer: &mut dyn Placer) {
    let (trace, mut arrivals, mut waits) = (trace(), Vec::new(), Vec::new());
    let (mut ends, mut stranded) = (BTreeSet::new(), BTreeSet::new());
    let (mut now, mut busy, mut node_seconds) = (0, 0, 0);
    while arrivals.len() < GROUPS {
        while arrivals.len() < GROUPS.min(waits.len() + QUEUE_DEPTH) {
            placer.submit(arrivals.len(), trace[arrivals.len()].0, now);
            arrivals.push(now);
            if name == "Cliquet" && arrivals.len() % 1000 == 0 {
                eprintln!("{} of {GROUPS} groups have arrived", arrivals.len());
            }
        }
        let (started, partial) = placer.place(now);
        stranded.extend(partial);
        for group in &started {
            waits.push(now - arrivals[*group]);
            ends.insert((now + trace[*group].1, *group));
            busy += trace[*group].0;
        }
        if started.is_empty() {
            let next = ends.first().map_or(u64::MAX, |(end, _)| *end).min(now + HOUR);
            (node_seconds, now) = (node_seconds + busy as u64 * (next - now), next);
            for (_, group) in ends.extract_if(..=(now, usize::MAX), |_| true) {
                placer.finish(group, trace[group].0, now);
                busy -= trace[group].0;
            }
        }
    }
    waits.sort();
    let occupancy = 100.0 * node_seconds as f64 / (now as f64 * (RACKS * RACK) as f64);
    let [median, tail, longest] =
        [50, 99, 100].map(|percent| waits[(waits.len() - 1) * percent / 100] as f64 / HOUR as f64);
    println!(
        "| {name} | {occupancy:.1}% | {median:.1} h | {tail:.1} h | {longest:.1} h | {} |",
        stranded.len()
    );
}

fn main() {
    println!("| Placement | GPU occupancy | Median wait | 99th percentile | Longest | Stranded |");
    println!("|---|---|---|---|---|---|");
    let patience = Settings::default().backfill_patience.as_secs();
    replay("Ignoring racks", &mut IgnoringRacks { free: RACKS * RACK, queue: Vec::new(), patience });
    let (rng, free) = (Rng::with_seed(1), [RACK; RACKS]);
    replay("Pod affinity", &mut PodAffinity { rng, free, queue: Vec::new(), racks: BTreeMap::new() });
    let world = World::new(&[RACK; RACKS]);
    replay("Cliquet", &mut Cliquet { epoch: world.now, world, missing: BTreeMap::new() });
}
