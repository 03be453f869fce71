//! Keeps a placer's queue full, and measures what it makes of that.

use std::collections::BTreeSet;

use crate::traces::{GPUS, HOUR, RACK, Shape, Trace};

/// A new group arrives whenever fewer than this many wait.
pub const QUEUE_DEPTH: usize = 40;

/// The seconds by which a move sets a group back.
const RESTART: u64 = 10 * 60;

/// A way to place groups. Times are seconds.
pub trait Placer {
    fn submit(&mut self, group: usize, shape: Shape, run_time: u64, now: u64);
    fn finish(&mut self, group: usize, shape: Shape, now: u64);
    /// The groups that have become whole, and those that hold nodes without being whole.
    fn place(&mut self, now: u64) -> (Vec<usize>, Vec<usize>);
    /// The groups that have been restarted in another place since this was last asked.
    fn take_moved(&mut self) -> Vec<usize> {
        Vec::new()
    }
}

#[derive(Clone, Copy)]
pub struct Figures {
    /// In percent, without the time that restarts take.
    pub occupancy: f64,
    /// The median, the 99th percentile and the longest, in hours.
    pub waits: [f64; 3],
    pub stranded: usize,
    pub moves: usize,
}

/// Measures until the last group of the trace has arrived, since from then on the queue runs dry.
pub fn replay(of: &Trace, placer: &mut dyn Placer) -> Figures {
    let (trace, mut arrivals, mut waits) = (&of.groups, Vec::new(), Vec::new());
    let gpus = |group: usize| trace[group].0.0 * trace[group].0.1;
    let (mut ends, mut stranded) = (BTreeSet::new(), BTreeSet::new());
    let (mut now, mut busy, mut gpu_seconds, mut lost, mut moves) = (0, 0, 0, 0, 0);
    while arrivals.len() < trace.len() {
        while arrivals.len() < trace.len().min(waits.len() + QUEUE_DEPTH) {
            let (shape, run_time) = trace[arrivals.len()];
            placer.submit(arrivals.len(), shape, run_time, now);
            arrivals.push(now);
        }
        let (started, partial) = placer.place(now);
        stranded.extend(partial);
        for group in &started {
            waits.push(now - arrivals[*group]);
            ends.insert((now + trace[*group].1, *group));
            busy += gpus(*group);
        }
        for group in placer.take_moved() {
            let (end, _) = ends.extract_if(.., |it| it.1 == group).next().expect("it runs");
            ends.insert((end + RESTART, group));
            (lost, moves) = (lost + gpus(group) as u64 * RESTART, moves + 1);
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
    let occupancy = 100.0 * (gpu_seconds - lost) as f64 / (now as f64 * (of.racks * RACK * GPUS) as f64);
    let waits = [50, 99, 100].map(|percent| waits[(waits.len() - 1) * percent / 100] as f64 / HOUR as f64);
    Figures { occupancy, waits, stranded: stranded.len(), moves }
}
