//! A replacement and a move against a fresh start of as many Pods, on 2 racks of 2 real kubelets and with no patience.

use std::time::{Duration, Instant};

use cliquet_api::names::annotation;
use cliquet_e2e::*;
use cliquet_simulation::build::*;

use crate::figures::{Sample, heading};

const RUNS: usize = 7;

/// The seconds until so many Pods run on other nodes than this one: all, and those in which no Pod was terminating.
fn until_running(lab: &Lab, count: usize, failed: &str) -> [f64; 2] {
    let (start, mut ending) = (Instant::now(), Duration::ZERO);
    loop {
        let (looked, pods) = (Instant::now(), lab.list("Pod"));
        let is_ending = pods.iter().any(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        if !is_ending
            && pods.iter().filter(|pod| pod["status"]["phase"] == "Running" && node_of(pod) != failed).count()
                == count
        {
            return [start.elapsed(), start.elapsed() - ending].map(|time| time.as_secs_f64());
        }
        assert!(start.elapsed() < Duration::from_secs(120), "it does not recover");
        std::thread::sleep(Duration::from_millis(25));
        ending += looked.elapsed() * u32::from(is_ending);
    }
}

fn fresh_and_again(pods: usize) -> [f64; 3] {
    let lab = Lab::enter();
    lab.wait("the lab is at rest", || lab.is_at_rest());
    lab.create(&stateful_set("g", pods, &indexed(0, 4).annotated(annotation::RECOVERY, "move")));
    let [fresh, _] = until_running(&lab, pods, "");
    let node = node_of(&lab.running("g", pods)[0]).to_owned();
    lab.report_fault(&node, true);
    let [whole, net] = until_running(&lab, pods, &node);
    lab.report_fault(&node, false);
    [fresh, whole, net]
}

pub fn run() {
    Lab::enter().set_patience("0s");
    heading("What | Fresh start | From the verdict | Without the time that Pods take to end | Against fresh");
    for (what, pods) in [("One Pod is replaced", 1), ("Two Pods move", 2)] {
        let runs = Vec::from_iter((0..RUNS).map(|_| fresh_and_again(pods)));
        let [fresh, whole, net] =
            [0, 1, 2].map(|column| Sample::from_iter(runs.iter().map(|run| run[column])));
        let shown = [&fresh, &whole, &net].map(|it| it.show(2, " s")).join(" | ");
        println!("| {what} | {shown} | {:.2} |", net.median() / fresh.median());
    }
}
