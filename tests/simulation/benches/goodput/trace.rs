//! Reads a trace of faults.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

pub const DAY: Duration = Duration::from_secs(24 * 3600);
const MOST_DAYS: f64 = 3650.0;
const MOST_NODES: usize = 5040;

#[derive(Deserialize)]
struct Row {
    node: usize,
    start_day: f64,
    end_day: f64,
}

/// The start or the end of a fault.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub at: Duration,
    pub is_end: bool,
    pub node: usize,
}

/// In the order of time.
pub fn read(path: &Path, nodes: usize) -> Result<Vec<Change>> {
    ensure!((1..=MOST_NODES).contains(&nodes), "NODES is {nodes}, and must be from 1 to {MOST_NODES}");
    let mut reader = csv::ReaderBuilder::new().comment(Some(b'#')).trim(csv::Trim::All).from_path(path)?;
    let mut changes = Vec::new();
    for (number, row) in (1..).zip(reader.deserialize()) {
        let Row { node, start_day, end_day } = row.with_context(|| format!("fault {number}"))?;
        ensure!(node < nodes, "fault {number} has the node {node}, and NODES is {nodes}");
        ensure!(
            0.0 <= start_day && start_day <= end_day && end_day <= MOST_DAYS,
            "fault {number} has the start_day {start_day} and the end_day {end_day}, which must rise within 0 to {MOST_DAYS}"
        );
        changes.extend([(start_day, false), (end_day, true)].map(|(day, is_end)| Change {
            at: DAY.mul_f64(day),
            is_end,
            node,
        }));
    }
    ensure!(!changes.is_empty(), "it has no faults");
    changes.sort();
    Ok(changes)
}
