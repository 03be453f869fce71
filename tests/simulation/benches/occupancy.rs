//! Replays seeded traces through the real planner and other ways to place. `TRACE` picks `whole` or `part`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_api::names::annotation;
use cliquet_api::resources::Isolation;
use cliquet_planner::Settings;
use cliquet_planner::model::Kind;
use cliquet_simulation::build::*;
use cliquet_simulation::world::World;
use fastrand::Rng;

const RACK: usize = 18;
const GPUS: usize = 4;
/// A new group arrives whenever fewer than this many wait.
const QUEUE_DEPTH: usize = 40;
const HOUR: u64 = 3600;

/// A group's Pods, and the GPUs of each.
type Shape = (usize, usize);

struct Trace {
    racks: usize,
    groups: usize,
    /// With how many of a hundred groups have each.
    shapes: &'static [(Shape, usize)],
}

const WHOLE_NODES: Trace = Trace {
    racks: 20,
    groups: 10_000,
    shapes: &[
        ((1, 4), 20),
        ((2, 4), 20),
        ((4, 4), 20),
        ((6, 4), 8),
        ((8, 4), 14),
        ((12, 4), 6),
        ((16, 4), 7),
        ((18, 4), 5),
    ],
};

const PART_NODES: Trace = Trace {
    racks: 4,
    groups: 3000,
    shapes: &[
        ((1, 1), 15),
        ((1, 2), 20),
        ((2, 1), 15),
        ((3, 1), 10),
        ((2, 3), 10),
        ((3, 2), 15),
        ((5, 2), 10),
        ((4, 4), 5),
    ],
};

/// A way to place groups. Times are seconds.
trait Placer {
    fn submit(&mut self, group: usize, shape: Shape, now: u64);
    fn finish(&mut self, group: usize, shape: Shape, now: u64);
    /// The groups that have become whole, and those that hold nodes without being whole.
    fn place(&mut self, now: u64) -> (Vec<usize>, Vec<usize>);
}

struct Cliquet {
    world: World,
    epoch: jiff::Timestamp,
    missing: BTreeMap<usize, usize>,
}

impl Cliquet {
    fn new(racks: usize, isolation: Isolation) -> Self {
        let world = World::with_settings(&vec![RACK; racks], Settings { isolation, ..Settings::default() });
        Self { epoch: world.now, world, missing: BTreeMap::new() }
    }

    fn advance(&mut self, now: u64) {
        self.world.now = self.epoch + Duration::from_secs(now);
    }
}

impl Placer for Cliquet {
    fn submit(&mut self, group: usize, (pods, gpus): Shape, now: u64) {
        self.advance(now);
        let template = indexed(group, gpus as u32).annotated(annotation::SIZE, pods);
        (0..pods).for_each(|index| self.world.create(pod(&format!("{group}-{index}"), &template)));
        self.missing.insert(group, pods);
    }

    fn finish(&mut self, group: usize, (pods, _): Shape, now: u64) {
        self.advance(now);
        (0..pods).for_each(|index| self.world.delete(Kind::Pod, &format!("{group}-{index}")));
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

/// Best fit in one pool of nodes. After its patience, the head of the queue may no longer be overtaken.
struct IgnoringDomains {
    free: Vec<usize>,
    queue: Vec<(usize, Shape, u64)>,
    seats: BTreeMap<usize, Vec<usize>>,
}

impl IgnoringDomains {
    fn new(racks: usize) -> Self {
        Self { free: vec![GPUS; racks * RACK], queue: Vec::new(), seats: BTreeMap::new() }
    }
}

impl Placer for IgnoringDomains {
    fn submit(&mut self, group: usize, shape: Shape, now: u64) {
        self.queue.push((group, shape, now));
    }

    fn finish(&mut self, group: usize, (_, gpus): Shape, _: u64) {
        self.seats[&group].iter().for_each(|node| self.free[*node] += gpus);
    }

    fn place(&mut self, now: u64) -> (Vec<usize>, Vec<usize>) {
        let (mut is_blocked, patience) = (false, Settings::default().backfill_patience.as_secs());
        let started = self.queue.extract_if(.., |(group, (pods, gpus), since)| {
            let fits = !is_blocked && self.free.iter().map(|free| free / *gpus).sum::<usize>() >= *pods;
            for _ in (0..*pods).filter(|_| fits) {
                let open = self.free.iter_mut().enumerate().filter(|(_, free)| **free >= *gpus);
                let (node, free) = open.min_by_key(|(_, free)| **free).expect("it fits");
                *free -= *gpus;
                self.seats.entry(*group).or_default().push(node);
            }
            is_blocked |= !fits && now - *since >= patience;
            fits
        });
        (started.map(|(group, ..)| group).collect(), Vec::new())
    }
}

/// A group's first Pod takes any free node, and the rest follow into that rack as its nodes come free.
/// A group that is still not whole after an hour is restarted, as its owner would do.
struct PodAffinity {
    rng: Rng,
    free: Vec<usize>,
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
    fn submit(&mut self, group: usize, (nodes, _): Shape, now: u64) {
        self.queue.push(Following { group, nodes, bound: 0, since: now });
    }

    fn finish(&mut self, group: usize, (nodes, _): Shape, _: u64) {
        self.free[self.racks[&group]] += nodes;
    }

    fn place(&mut self, now: u64) -> (Vec<usize>, Vec<usize>) {
        for stuck in self.queue.iter_mut().filter(|it| it.bound > 0 && now - it.since >= HOUR) {
            self.free[self.racks[&stuck.group]] += std::mem::take(&mut stuck.bound);
        }
        for waiting in &mut self.queue {
            if waiting.bound == 0 {
                let nodes: Vec<_> = (0..self.free.len())
                    .flat_map(|rack| std::iter::repeat_n(rack, self.free[rack]))
                    .collect();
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

/// Each group's shape and its run time, which is log-uniform from 10 minutes to 24 hours.
fn draw(trace: &Trace) -> Vec<(Shape, u64)> {
    let mut rng = Rng::with_seed(1);
    let shapes: Vec<_> =
        trace.shapes.iter().flat_map(|(shape, share)| std::iter::repeat_n(*shape, *share)).collect();
    (0..trace.groups)
        .map(|_| (shapes[rng.usize(..shapes.len())], (600.0 * 144f64.powf(rng.f64())) as u64))
        .collect()
}

/// Measures until the last group of the trace has arrived, since from then on the queue runs dry.
fn replay(name: &str, of: &Trace, placer: &mut dyn Placer) {
    let (trace, mut arrivals, mut waits) = (draw(of), Vec::new(), Vec::new());
    let gpus = |group: usize| trace[group].0.0 * trace[group].0.1;
    let (mut ends, mut stranded) = (BTreeSet::new(), BTreeSet::new());
    let (mut now, mut busy, mut gpu_seconds) = (0, 0, 0);
    while arrivals.len() < of.groups {
        while arrivals.len() < of.groups.min(waits.len() + QUEUE_DEPTH) {
            placer.submit(arrivals.len(), trace[arrivals.len()].0, now);
            arrivals.push(now);
        }
        let (started, partial) = placer.place(now);
        stranded.extend(partial);
        for group in &started {
            waits.push(now - arrivals[*group]);
            ends.insert((now + trace[*group].1, *group));
            busy += gpus(*group);
        }
        if started.is_empty() {
            let next = ends.first().map_or(u64::MAX, |(end, _)| *end).min(now + HOUR);
            (gpu_seconds, now) = (gpu_seconds + busy as u64 * (next - now), next);
            for (_, group) in ends.extract_if(..=(now, usize::MAX), |_| true) {
                placer.finish(group, trace[group].0, now);
                busy -= gpus(group);
            }
        }
    }
    waits.sort();
    let occupancy = 100.0 * gpu_seconds as f64 / (now as f64 * (of.racks * RACK * GPUS) as f64);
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
    let wanted = std::env::var("TRACE").unwrap_or_default();
    if wanted != "whole" {
        let trace = &PART_NODES;
        replay("Part nodes, ignoring domains", trace, &mut IgnoringDomains::new(trace.racks));
        for isolation in [Isolation::Channel, Isolation::Domain] {
            replay(
                &format!("Part nodes, {isolation} isolation"),
                trace,
                &mut Cliquet::new(trace.racks, isolation),
            );
        }
    }
    if wanted != "part" {
        let (trace, rng) = (&WHOLE_NODES, Rng::with_seed(1));
        replay("Whole nodes, ignoring domains", trace, &mut IgnoringDomains::new(trace.racks));
        let free = vec![RACK; trace.racks];
        replay(
            "Whole nodes, Pod affinity",
            trace,
            &mut PodAffinity { rng, free, queue: Vec::new(), racks: BTreeMap::new() },
        );
        replay("Whole nodes, domain isolation", trace, &mut Cliquet::new(trace.racks, Isolation::Domain));
    }
}
