//! The groups to replay.

use anyhow::{Context, Result, ensure};
pub use cliquet_simulation::jobs::Shape;
use cliquet_simulation::jobs::{self, draw};
use serde::Deserialize;

pub const RACK: usize = 18;
pub const GPUS: usize = 4;
pub const HOUR: u64 = 3600;
/// Of a group that is larger than a rack.
pub const SEGMENT: usize = 16;
const RACKS_FOR_FILE: usize = 8;

pub struct Trace {
    pub racks: usize,
    /// Each with its run time in seconds.
    pub groups: Vec<(Shape, u64)>,
}

pub fn whole_nodes() -> Trace {
    Trace { racks: 20, groups: jobs::whole_nodes(10_000) }
}

pub fn gangs() -> Trace {
    let shares = [(1, 20), (2, 20), (4, 20), (6, 8), (8, 14), (12, 6), (16, 4), (18, 3), (32, 3), (64, 2)];
    Trace { racks: 20, groups: draw(2000, &shares.map(|(nodes, share)| ((nodes, GPUS), share))) }
}

pub fn part_nodes() -> Trace {
    let shares = [
        ((1, 1), 15),
        ((1, 2), 20),
        ((2, 1), 15),
        ((3, 1), 10),
        ((2, 3), 10),
        ((3, 2), 15),
        ((5, 2), 10),
        ((4, 4), 5),
    ];
    Trace { racks: 4, groups: draw(3000, &shares) }
}

#[derive(Deserialize)]
struct Row {
    run_seconds: u64,
    gpus: usize,
}

/// The jobs of at least one node, from the second half of a file. The first half is left for tuning.
pub fn read(path: &str) -> Result<Trace> {
    let mut reader = csv::ReaderBuilder::new().comment(Some(b'#')).trim(csv::Trim::All).from_path(path)?;
    let mut groups = Vec::new();
    for (number, row) in (1..).zip(reader.deserialize()) {
        let Row { run_seconds, gpus } = row.with_context(|| format!("job {number}"))?;
        let (most_gpus, year) = (RACKS_FOR_FILE * SEGMENT * GPUS, 365 * 24 * HOUR);
        ensure!(gpus <= most_gpus, "job {number} has {gpus} gpus, and the limit is {most_gpus}");
        ensure!(
            (1..=year / 3).contains(&run_seconds),
            "job {number} has {run_seconds} run_seconds, which must be from 1 to {}",
            year / 3
        );
        groups.extend((gpus >= GPUS).then_some(((gpus.div_ceil(GPUS), GPUS), run_seconds)));
    }
    Ok(Trace { racks: RACKS_FOR_FILE, groups: groups.split_off(groups.len() / 2) })
}
