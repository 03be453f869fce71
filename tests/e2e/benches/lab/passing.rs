//! The delay for Pods with other claims and no channel, in a namespace that has its claims placed.

use std::time::{Duration, Instant};

use cliquet_e2e::{Lab, is_gated};
use cliquet_service::cluster::watch;
use cliquet_simulation::build::*;
use futures::StreamExt;
use serde_json::json;

use crate::figures::{Sample, heading};

const RUNS: usize = 100;

/// The milliseconds until a watch shows the Pod free to be scheduled.
fn measure(lab: &Lab) -> f64 {
    let mut changes = watch(lab.api_in(&lab.namespace, "Pod"), Default::default(), |pod| json!(pod));
    lab.runtime.block_on(changes.next());
    let start = Instant::now();
    lab.create(&pod("other", &claiming("nic")));
    loop {
        let next = async { tokio::time::timeout(Duration::from_secs(60), changes.next()).await };
        let change = lab.runtime.block_on(next).expect("the Pod is released");
        if change.and_then(|change| change.into_single()).is_some_and(|pod| !is_gated(&pod)) {
            let time = start.elapsed().as_secs_f64() * 1000.0;
            lab.clear();
            return time;
        }
    }
}

pub fn run() {
    let (labs, mut times) = ([Lab::enter(), Lab::enter()], [Sample::default(), Sample::default()]);
    labs.iter().for_each(|lab| drop(lab.create(&nic_template())));
    labs[1].place_claims();
    for _ in 0..RUNS {
        times.iter_mut().zip(&labs).for_each(|(times, lab)| times.add(measure(lab)));
    }
    heading("Namespace | Until the Pod may be scheduled | 99th percentile");
    for (name, times) in ["Not opted in", "Opted in"].iter().zip(times) {
        println!("| {name} | {} | {:.1} ms |", times.show(1, " ms"), times.percentile(99));
    }
}
