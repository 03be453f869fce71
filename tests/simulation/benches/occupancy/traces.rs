//! The groups to replay.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde::Deserialize;

pub const RACK: usize = 18;
pub const GPUS: usize = 4;
pub const HOUR: u64 = 3600;
/// Of a group that is larger than a rack.
pub const SEGMENT: usize = 16;
const RACKS_FOR_FILE: usize = 8;

/// A group's Pods, and the GPUs of each.
pub type Shape = (usize, usize);

pub struct Trace {
    pub racks: usize,
    /// Each with its run time in seconds.
    pub groups: Vec<(Shape, u64)>,
}

pub fn whole_nodes() -> Trace {
    let shares = [(1, 20), (2, 20), (4, 20), (6, 8), (8, 14), (12, 6), (16, 7), (18, 5)];
    draw(20, 10_000, &shares.map(|(nodes, share)| ((nodes, GPUS), share)))
}

pub fn gangs() -> Trace {
    let shares = [(1, 20), (2, 20), (4, 20), (6, 8), (8, 14), (12, 6), (16, 4), (18, 3), (32, 3), (64, 2)];
    draw(20, 2000, &shares.map(|(nodes, share)| ((nodes, GPUS), share)))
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
    draw(4, 3000, &shares)
}

/// Each shape has its share of a hundred groups. Run times are log-uniform from 10 minutes to 24 hours.
fn draw(racks: usize, count: usize, shares: &[(Shape, usize)]) -> Trace {
    let mut rng = Rng::with_seed(1);
    let shapes = Vec::from_iter(shares.iter().flat_map(|(shape, share)| std::iter::repeat_n(*shape, *share)));
    let groups =
        (0..count).map(|_| (shapes[rng.usize(..shapes.len())], (600.0 * 144f64.powf(rng.f64())) as u64));
    Trace { racks, groups: groups.collect() }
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
