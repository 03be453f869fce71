//! Other ways to place, to compare with.

use std::collections::BTreeMap;

use cliquet_planner::Settings;
use fastrand::Rng;

use crate::replay::Placer;
use crate::traces::{GPUS, HOUR, RACK, Shape};

/// Best fit in one pool of nodes. After its patience, the head of the queue may no longer be overtaken.
pub struct IgnoringDomains {
    free: Vec<usize>,
    queue: Vec<(usize, Shape, u64)>,
    seats: BTreeMap<usize, Vec<usize>>,
}

impl IgnoringDomains {
    pub fn new(racks: usize) -> Self {
        Self { free: vec![GPUS; racks * RACK], queue: Vec::new(), seats: BTreeMap::new() }
    }
}

impl Placer for IgnoringDomains {
    fn submit(&mut self, group: usize, shape: Shape, _: u64, now: u64) {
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
pub struct PodAffinity {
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

impl PodAffinity {
    pub fn new(racks: usize) -> Self {
        Self { rng: Rng::with_seed(1), free: vec![RACK; racks], queue: Vec::new(), racks: BTreeMap::new() }
    }
}

impl Placer for PodAffinity {
    fn submit(&mut self, group: usize, (nodes, _): Shape, _: u64, now: u64) {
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
