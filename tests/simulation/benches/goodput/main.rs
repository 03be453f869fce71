//! Replays the trace of faults in `FAULTS` through the planner, and reports for how much of the time a gang is whole.
//!
//! `NODES` is the size of its fleet, `SHUFFLES` how often that is dealt into racks, and `PLOT` the file for a chart.
//! `POLICY` leaves out the others, and spares.

mod replay;
mod trace;

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use cliquet_simulation::charts::{Panel, bar_chart};

use self::replay::{Case, Outcome, RACK, RESTART, replay};
use self::trace::Change;

const SHAPES: [(usize, usize); 3] = [(16, 16), (1, 18), (8, 18)];
const POLICIES: [(&str, usize); 4] = [("wait", 0), ("replace", 0), ("move", 0), ("move", 2)];

fn number(name: &str, default: usize) -> Result<usize> {
    std::env::var(name)
        .map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} is {text:?}")))
}

fn shuffles(case: Case, trace: &[Change], nodes: usize, count: usize) -> Result<Vec<Outcome>> {
    let next = AtomicU64::new(0);
    let seeds = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < count as u64)
    };
    let (work, threads) = (
        || Vec::from_iter(seeds().map(|seed| replay(case, trace, nodes, seed))),
        std::thread::available_parallelism()?,
    );
    Ok(std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads.get()).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|worker| worker.join().expect("the replay ends")).collect()
    }))
}

fn main() -> Result<()> {
    let path = std::env::var("FAULTS")
        .context("set FAULTS to a CSV file with the columns node, start_day and end_day")?;
    let (nodes, count) = (number("NODES", 400)?, number("SHUFFLES", 20)?);
    ensure!(count > 0, "SHUFFLES is 0");
    let trace = trace::read(path.as_ref(), nodes).with_context(|| format!("cannot read {path:?}"))?;
    println!(
        "{} faults, {} racks of {RACK}, {count} shuffles. Each restart costs {RESTART:?}.\n",
        trace.len() / 2,
        nodes / RACK
    );
    println!(
        "| Gang | Policy | Whole | Least and most | Moves | Pods of lower priority evicted | Idle nodes |\n|---|---|---|---|---|---|---|"
    );
    let cases = SHAPES
        .into_iter()
        .flat_map(|(racks, nodes)| POLICIES.map(|(policy, spares)| Case { racks, nodes, policy, spares }));
    let (mut labels, mut values) = (Vec::new(), Vec::new());
    let is_wanted =
        |it: &Case| std::env::var("POLICY").ok().is_none_or(|only| only == it.policy && it.spares == 0);
    for case in cases.filter(|it| it.nodes + it.spares <= RACK && it.racks <= nodes / RACK).filter(is_wanted)
    {
        let all = shuffles(case, &trace, nodes, count)?;
        let mean = |of: fn(&Outcome) -> f64| all.iter().map(of).sum::<f64>() / count as f64;
        let (least, most) =
            all.iter().fold((1.0, 0.0), |(least, most), it| (it.whole.min(least), it.whole.max(most)));
        let gang = format!("{} × {} nodes", case.racks, case.nodes);
        let policy = if case.spares == 0 {
            case.policy.to_owned()
        } else {
            format!("{}, {} spares", case.policy, case.spares)
        };
        let ([whole, least, most], moves) =
            ([mean(|it| it.whole), least, most].map(|it| it * 100.0), mean(|it| it.moves));
        let (evicted, idle) = (mean(|it| it.evicted), mean(|it| it.idle));
        println!(
            "| {gang} | {policy} | {whole:.1}% | {least:.1} to {most:.1} | {moves:.1} | {evicted:.0} | {idle:.2} |"
        );
        labels.push(format!("{gang}, {policy}"));
        values.push(whole);
    }
    let chart =
        bar_chart(&labels, &[Panel { title: "Share of the time that the gang is whole", unit: "%", values }]);
    std::env::var("PLOT")
        .map_or(Ok(()), |file| std::fs::write(&file, chart).with_context(|| format!("cannot write {file:?}")))
}
