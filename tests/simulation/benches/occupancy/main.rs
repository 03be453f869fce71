//! Replays traces through the real planner and other ways to place.
//!
//! `TRACE` picks `part`, `whole`, `gangs` or the path of a CSV file, and `CASE` picks `none`, `exact`, `triple` or `repack`.
//! `PLOT` is the file for a chart of the last trace.

mod planner;
mod replay;
mod traces;
mod yardsticks;

use anyhow::{Context, Result, ensure};
use cliquet_api::resources::Isolation;
use cliquet_simulation::charts::{Panel, bar_chart};

use self::planner::{Case, Cliquet};
use self::replay::{Figures, Placer, QUEUE_DEPTH, replay};
use self::traces::{RACK, Trace};
use self::yardsticks::{IgnoringDomains, PodAffinity};

const PLAIN: Case = Case { isolation: Isolation::Domain, limits: None, repacks: false };
const CASES: [(&str, &str, Case); 4] = [
    ("exact", "Cliquet, with exact durations", Case { limits: Some(1), ..PLAIN }),
    ("triple", "Cliquet, with durations 3 times too long", Case { limits: Some(3), ..PLAIN }),
    ("none", "Cliquet, with none", PLAIN),
    ("repack", "Cliquet, with none and repacking", Case { repacks: true, ..PLAIN }),
];

#[derive(Clone, Copy)]
enum Way {
    IgnoringDomains,
    PodAffinity,
    Cliquet(Case),
}

impl Way {
    fn placer(self, racks: usize) -> Box<dyn Placer> {
        match self {
            Self::IgnoringDomains => Box::new(IgnoringDomains::new(racks)),
            Self::PodAffinity => Box::new(PodAffinity::new(racks)),
            Self::Cliquet(case) => Box::new(Cliquet::new(racks, case)),
        }
    }
}

fn ways_for_part_nodes() -> Vec<(&'static str, Way)> {
    vec![
        ("Ignoring domains", Way::IgnoringDomains),
        ("Channel isolation", Way::Cliquet(Case { isolation: Isolation::Channel, ..PLAIN })),
        ("Domain isolation", Way::Cliquet(PLAIN)),
    ]
}

fn ways_for_whole_nodes(trace: &Trace) -> Result<Vec<(&'static str, Way)>> {
    let (wanted, mut ways) = (std::env::var("CASE").ok(), vec![("Ignoring domains", Way::IgnoringDomains)]);
    let cases = CASES.iter().filter(|(name, ..)| wanted.as_ref().is_none_or(|only| only == name));
    ways.extend(cases.map(|(_, label, case)| (*label, Way::Cliquet(*case))));
    ensure!(ways.len() > 1, "CASE is {wanted:?}, and must be none, exact, triple or repack");
    let fits_in_racks = trace.groups.iter().all(|((pods, _), _)| *pods <= RACK);
    ways.extend(fits_in_racks.then_some(("Pod affinity", Way::PodAffinity)));
    Ok(ways)
}

fn compare(name: &str, trace: &Trace, ways: &[(&str, Way)]) -> Result<()> {
    let (count, least) = (trace.groups.len(), 10 * QUEUE_DEPTH);
    ensure!(count >= least, "{name} gives {count} groups, fewer than {least}");
    let run = |(label, way): &(&str, Way)| {
        let figures = replay(trace, &mut *way.placer(trace.racks));
        let Figures { occupancy, waits: [median, tail, longest], stranded, moves } = figures;
        println!(
            "| {name} | {label} | {occupancy:.1}% | {median:.1} h | {tail:.1} h | {longest:.1} h | {stranded} | {moves} |"
        );
        figures
    };
    let all: Vec<Figures> = std::thread::scope(|scope| {
        let threads = Vec::from_iter(ways.iter().map(|way| scope.spawn(move || run(way))));
        threads.into_iter().map(|thread| thread.join().expect("the replay ends")).collect()
    });
    let panels = [
        Panel {
            title: "GPU time left idle",
            unit: "%",
            values: all.iter().map(|it| 100.0 - it.occupancy).collect(),
        },
        Panel {
            title: "Wait at the 99th percentile",
            unit: " h",
            values: all.iter().map(|it| it.waits[1]).collect(),
        },
    ];
    let chart = bar_chart(&Vec::from_iter(ways.iter().map(|(label, _)| label.to_string())), &panels);
    std::env::var("PLOT")
        .map_or(Ok(()), |file| std::fs::write(&file, chart).with_context(|| format!("cannot write {file:?}")))
}

fn main() -> Result<()> {
    println!(
        "| Trace | Placement | GPU occupancy | Median wait | 99th percentile | Longest | Stranded | Moves |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let wanted = std::env::var("TRACE").ok();
    for name in wanted.as_deref().map_or(vec!["part", "gangs", "whole"], |only| vec![only]) {
        let trace = match name {
            "part" => traces::part_nodes(),
            "whole" => traces::whole_nodes(),
            "gangs" => traces::gangs(),
            path => traces::read(path).with_context(|| format!("cannot read {path:?}"))?,
        };
        let ways = if name == "part" { ways_for_part_nodes() } else { ways_for_whole_nodes(&trace)? };
        compare(name, &trace, &ways)?;
    }
    Ok(())
}
