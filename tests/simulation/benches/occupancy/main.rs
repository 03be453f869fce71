//! Replays traces through the real planner and other ways to place.
//!
//! `TRACE` picks `part`, `whole`, `gangs` or the path of a CSV file, and `LIMITS` picks `none`, `exact` or `triple`.

mod planner;
mod replay;
mod traces;
mod yardsticks;

use anyhow::{Context, Result, ensure};
use cliquet_api::resources::Isolation;

use self::planner::Cliquet;
use self::replay::{QUEUE_DEPTH, replay};
use self::traces::{RACK, Trace};
use self::yardsticks::{IgnoringDomains, PodAffinity};

const LIMITS: [(&str, Option<u64>); 3] = [("none", None), ("exact", Some(1)), ("triple", Some(3))];

fn with_part_nodes() {
    let trace = traces::part_nodes();
    replay("part, ignoring domains", &trace, &mut IgnoringDomains::new(trace.racks));
    for isolation in [Isolation::Channel, Isolation::Domain] {
        replay(
            &format!("part, {isolation} isolation"),
            &trace,
            &mut Cliquet::new(trace.racks, isolation, None),
        );
    }
}

fn with_whole_nodes(name: &str, trace: &Trace) -> Result<()> {
    let wanted = std::env::var("LIMITS").ok();
    let limits =
        Vec::from_iter(LIMITS.iter().filter(|(name, _)| wanted.as_ref().is_none_or(|only| only == name)));
    ensure!(!limits.is_empty(), "LIMITS is {wanted:?}, and must be none, exact or triple");
    ensure!(
        trace.groups.len() >= 10 * QUEUE_DEPTH,
        "{name} gives {} groups, fewer than {}",
        trace.groups.len(),
        10 * QUEUE_DEPTH
    );
    replay(&format!("{name}, ignoring domains"), trace, &mut IgnoringDomains::new(trace.racks));
    if trace.groups.iter().all(|((pods, _), _)| *pods <= RACK) {
        replay(&format!("{name}, Pod affinity"), trace, &mut PodAffinity::new(trace.racks));
    }
    for (limits, factor) in limits {
        replay(
            &format!("{name}, limits {limits}"),
            trace,
            &mut Cliquet::new(trace.racks, Isolation::Domain, *factor),
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    println!("| Placement | GPU occupancy | Median wait | 99th percentile | Longest | Stranded |");
    println!("|---|---|---|---|---|---|");
    let wanted = std::env::var("TRACE").ok();
    for name in wanted.as_deref().map_or(vec!["part", "whole", "gangs"], |only| vec![only]) {
        match name {
            "part" => with_part_nodes(),
            "whole" => with_whole_nodes(name, &traces::whole_nodes())?,
            "gangs" => with_whole_nodes(name, &traces::gangs())?,
            path => {
                with_whole_nodes(path, &traces::read(path).with_context(|| format!("cannot read {path:?}"))?)?
            }
        }
    }
    Ok(())
}
