//! Kueue's topology-aware scheduling and then Cliquet on one lab: the time to place a Job, and occupancy on the same Jobs.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use cliquet_api::names::{annotation, label};
use cliquet_e2e::{Lab, make_queue, node_of, queued};
use cliquet_service::cluster::watch;
use cliquet_simulation::build::*;
use cliquet_simulation::jobs::whole_nodes;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::figures::{Sample, heading};
use crate::startup::{end_group, start};

/// The seconds that an hour of the trace takes. `./dev` shortens the allocator's patiences to match.
const HOUR: f64 = 8.0;
/// In hours of the trace. Occupancy is measured between the two.
const WARM: f64 = 5.0;
const END: f64 = 45.0;
const QUEUE_DEPTH: usize = 12;

#[derive(Clone, Copy, Debug)]
enum Placer {
    Plain,
    Kueue,
    Cliquet,
}

impl Placer {
    fn job(self, number: usize, pods: usize) -> Value {
        let name = format!("job-{number}");
        match self {
            Self::Plain => job(&name, pods, &plain(4)),
            Self::Kueue => {
                let template = plain(4).annotated("kueue.x-k8s.io/podset-required-topology", label::CLIQUE);
                queued(job(&name, pods, &template), "topology")
            }
            Self::Cliquet => job(&name, pods, &indexed(0, 4).annotated(annotation::SCOPE, "workload")),
        }
    }
}

/// Times are hours of the trace.
struct Submitted {
    pods: usize,
    run_time: f64,
    arrival: f64,
    bound: HashSet<String>,
    start: Option<f64>,
    is_deleted: bool,
}

fn time_to_place(lab: &Lab) {
    let placers = [Placer::Plain, Placer::Kueue, Placer::Cliquet];
    let mut times = placers.map(|_| Sample::default());
    for number in 0..7 {
        for (placer, times) in placers.iter().zip(&mut times) {
            times.add(start(lab, 18, &[placer.job(number, 18)])[1]);
            end_group(lab);
        }
    }
    heading("A Job of 18 Pods | Until the last is bound");
    placers
        .iter()
        .zip(times)
        .for_each(|(placer, times)| println!("| {placer:?} | {} |", times.show(2, " s")));
}

/// Keeps the queue full, and deletes each Job when it has been bound for its run time.
fn replay(lab: &Lab, placer: Placer) -> Vec<Submitted> {
    let mut changes = watch(lab.api_in(&lab.namespace, "Pod"), Default::default(), |pod| json!(pod));
    lab.runtime.block_on(changes.next());
    let (began, mut trace, mut jobs) = (Instant::now(), whole_nodes(10_000).into_iter(), BTreeMap::new());
    let now = || began.elapsed().as_secs_f64() / HOUR;
    while now() < END {
        if jobs.values().filter(|it: &&Submitted| it.start.is_none()).count() < QUEUE_DEPTH {
            let (((pods, _), seconds), arrival) = (trace.next().expect("the trace is long"), now());
            let (name, run_time) =
                (lab.create(&placer.job(jobs.len(), pods)).name().to_owned(), seconds as f64 / 3600.0);
            jobs.insert(
                name,
                Submitted { pods, run_time, arrival, bound: HashSet::new(), start: None, is_deleted: false },
            );
        }
        for (name, job) in &mut jobs {
            if !job.is_deleted && job.start.is_some_and(|start| start + job.run_time <= now()) {
                lab.delete("Job", name);
                job.is_deleted = true;
            }
        }
        let next = async { tokio::time::timeout(Duration::from_millis(20), changes.next()).await };
        let pod = lab.runtime.block_on(next).ok().flatten().and_then(|change| change.into_single());
        if let Some(pod) = pod.filter(|pod| !node_of(pod).is_empty())
            && let Some(job) = jobs.get_mut(pod["metadata"]["labels"]["job-name"].text())
        {
            job.bound.insert(pod.name().to_owned());
            job.start = job.start.or((job.bound.len() == job.pods).then(now));
        }
    }
    end_group(lab);
    jobs.into_values().collect()
}

pub fn run() {
    let lab = Lab::enter();
    let nodes = lab.list("Node");
    for node in nodes.iter().map(Json::name) {
        lab.patch("Node", node, json!({"metadata": {"labels": {label::CLIQUE: clique_id(rack_of(node))}}}));
    }
    make_queue(&lab, "topology");
    time_to_place(&lab);
    heading("Placer | GPU occupancy | Jobs started | Median wait | Longest, with those that still wait");
    for placer in [Placer::Kueue, Placer::Cliquet] {
        let jobs = replay(&lab, placer);
        let used = jobs.iter().filter_map(|it| {
            it.start.map(|start| it.pods as f64 * ((start + it.run_time).min(END) - start.max(WARM)).max(0.0))
        });
        let waits = Sample::from_iter(jobs.iter().map(|it| it.start.unwrap_or(END) - it.arrival));
        println!(
            "| {placer:?} | {:.1}% | {} | {:.1} h | {:.1} h |",
            100.0 * used.sum::<f64>() / ((END - WARM) * nodes.len() as f64),
            jobs.iter().filter_map(|it| it.start).count(),
            waits.median(),
            waits.percentile(100)
        );
    }
}
