//! From creating a group that fills one rack of real kubelets to all Running, and the writes that takes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use cliquet_e2e::{Lab, Traffic, is_gated, node_of};
use cliquet_service::cluster::watch;
use cliquet_simulation::build::*;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::figures::{Sample, heading};

/// Long enough for the writes that follow the last Pod's start.
const AFTERMATH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Plain,
    Annotated,
    HandWritten,
    AnnotatedWithSlowImex,
}

/// The seconds until all Pods were free to be scheduled, were bound, and ran.
pub fn start(lab: &Lab, pods: usize, objects: &[Value]) -> [f64; 3] {
    let mut changes = watch(lab.api_in(&lab.namespace, "Pod"), Default::default(), |pod| json!(pod));
    lab.runtime.block_on(changes.next());
    let (start, mut stages) = (Instant::now(), <[(HashSet<String>, f64); 3]>::default());
    objects.iter().for_each(|object| drop(lab.create(object)));
    while stages[2].0.len() < pods {
        let next = async { tokio::time::timeout(Duration::from_secs(120), changes.next()).await };
        let change = lab.runtime.block_on(next).expect("the Pods start");
        let Some(pod) = change.and_then(|change| change.into_single()) else { continue };
        let reached = [!is_gated(&pod), !node_of(&pod).is_empty(), pod["status"]["phase"] == "Running"];
        for ((names, time), is_reached) in stages.iter_mut().zip(reached) {
            if is_reached && names.insert(pod.name().to_owned()) {
                *time = start.elapsed().as_secs_f64();
            }
        }
    }
    stages.map(|(_, time)| time)
}

impl Way {
    pub fn objects(self, pods: usize) -> Vec<Value> {
        let group = |template| stateful_set("group", pods, &template);
        match self {
            Self::Plain => vec![group(plain(4))],
            Self::Annotated | Self::AnnotatedWithSlowImex => vec![group(indexed(0, 4))],
            Self::HandWritten => vec![hand_written("mine", 0, "Single"), group(claiming("mine-channel"))],
        }
    }
}

pub fn end_group(lab: &Lab) {
    lab.clear();
    lab.delete_all("ComputeDomain");
    lab.wait("the domain has gone", || lab.list("ComputeDomain").is_empty());
    lab.until_quiet();
}

fn measure(lab: &Lab, way: Way, pods: usize) -> ([f64; 3], Traffic) {
    let slow = lab.list("Node").into_iter().filter(|_| matches!(way, Way::AnnotatedWithSlowImex));
    let cures: Vec<_> =
        slow.map(|node| lab.set_standin(node.name(), "imex", "start_delay_ms=2000")).collect();
    let result = lab.traffic_of(|| {
        // Kubelet looks at its containers once a second, so each run should meet it at another moment.
        std::thread::sleep(Duration::from_millis(fastrand::u64(..1000)));
        (start(lab, pods, &way.objects(pods)), std::thread::sleep(AFTERMATH)).0
    });
    cures.iter().for_each(|cure| cure());
    end_group(lab);
    result
}

/// It takes the ways in turn. The first is the yardstick.
pub fn compare(lab: &Lab, pods: usize, ways: &[Way], rounds: usize) {
    let mut runs = Vec::from_iter(ways.iter().map(|_| Vec::new()));
    for _ in 0..rounds {
        runs.iter_mut().zip(ways).for_each(|(runs, way)| runs.push(measure(lab, *way, pods)));
    }
    let stage = |way: usize, stage: usize| Sample::from_iter(runs[way].iter().map(|(times, _)| times[stage]));
    let writes = |way: usize| {
        Sample::from_iter(runs[way].iter().map(|(_, traffic)| traffic.total_writes() as f64 / pods as f64))
    };
    heading("Pods | Released | Bound | Running | Against plain | Writes per node | Beyond plain");
    for (way, name) in ways.iter().enumerate() {
        let [released, bound, running] = [0, 1, 2].map(|number| stage(way, number));
        println!(
            "| {pods} {name:?} | {:.2} s | {:.2} s | {} | {:.2} | {} | {:.1} |",
            released.median(),
            bound.median(),
            running.show(2, " s"),
            running.median() / stage(0, 2).median(),
            writes(way).show(1, ""),
            writes(way).median() - writes(0).median(),
        );
    }
    ways.iter().zip(&runs).for_each(|(way, runs)| println!("\n{way:?}: {:?}", runs[runs.len() - 1].1.writes));
}

pub fn run() {
    let lab = Lab::enter();
    let (pods, ways) =
        (lab.list("Node").len(), [Way::Plain, Way::Annotated, Way::HandWritten, Way::AnnotatedWithSlowImex]);
    compare(&lab, pods, &ways, if pods > 4 { 5 } else { 11 });
}
