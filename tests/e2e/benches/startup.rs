//! The time from creating four Pods to all Running, with the annotation and without, on one rack of real kubelets.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use cliquet_e2e::Lab;
use cliquet_service::cluster::watch;
use cliquet_simulation::build::*;
use futures::StreamExt;
use kube::ResourceExt;
use serde_json::Value;

const PODS: usize = 4;
const RUNS: usize = 15;

fn time_to_running(template: &Value) -> Duration {
    let lab = Lab::enter();
    // Kubelet looks at its containers once a second, so each run should meet it at another moment.
    std::thread::sleep(Duration::from_millis(2000 + fastrand::u64(..1000)));
    let mut changes = watch(lab.api_in(&lab.namespace, "Pod"), Default::default(), |pod| pod);
    lab.runtime.block_on(changes.next());
    let (start, mut running) = (Instant::now(), BTreeSet::new());
    lab.create(&stateful_set("group", PODS, template));
    while running.len() < PODS {
        let change = lab
            .runtime
            .block_on(async { tokio::time::timeout(Duration::from_secs(120), changes.next()).await });
        let pod = change.expect("the Pods start").and_then(|change| change.into_single());
        running.extend(pod.filter(|pod| pod.data["status"]["phase"] == "Running").map(|pod| pod.name_any()));
    }
    start.elapsed()
}

fn main() {
    let (templates, mut times) = ([plain(4), indexed(0, 4)], [Vec::new(), Vec::new()]);
    for _ in 0..RUNS {
        times.iter_mut().zip(&templates).for_each(|(times, template)| times.push(time_to_running(template)));
    }
    times.iter_mut().for_each(|times| times.sort());
    println!("| Pods | Median | Fastest | Slowest | Against plain |\n|---|---|---|---|---|");
    for (name, sorted) in ["plain", "annotated"].into_iter().zip(&times) {
        let [median, fastest, slowest] =
            [RUNS / 2, 0, RUNS - 1].map(|position| sorted[position].as_secs_f64());
        let ratio = median / times[0][RUNS / 2].as_secs_f64();
        println!("| {PODS} {name} | {median:.2} s | {fastest:.2} s | {slowest:.2} s | {ratio:.2} |");
    }
}
