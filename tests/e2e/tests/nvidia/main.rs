//! Beside NVIDIA's real driver, on 2 racks of 4 real kubelets. Each test begins and ends without Cliquet.

mod looking;
mod placing;
mod record;
mod steps;

use cliquet_api::names::{GATE, annotation, label};
use cliquet_e2e::*;
use cliquet_simulation::build::*;
use serde_json::{Value, json};

fn enter() -> Lab {
    let lab = Lab::enter();
    lab.defer(|lab| {
        lab.clear();
        lab.delete_all("ComputeDomain");
        lab.wait("NVIDIA's daemons are gone", || lab.list_in("nvidia", "DaemonSet").len() == 1);
        uninstall(lab);
    });
    lab
}

fn install(lab: &Lab) {
    let values = "--values tests/lab/config/values.yaml --set nodes.driver=nvidia";
    lab.helm(&format!("install cliquet charts/cliquet --create-namespace --wait {values}")).unwrap();
    await_leader(lab);
}

fn await_leader(lab: &Lab) {
    lab.wait("doctor finds all well", || lab.shell("kubectl cliquet doctor").0 == 0);
}

fn uninstall(lab: &Lab) {
    lab.helm("uninstall cliquet --wait --ignore-not-found").unwrap();
}

/// A domain and a StatefulSet of whole nodes with clique affinity, as NVIDIA's users write them.
fn submit_by_hand(lab: &Lab, name: &str, pods: usize) -> Value {
    let set = tied_to_one_clique(name, pods);
    lab.create(&hand_written(name, 0, "Single"));
    lab.create(&set);
    set
}

fn occupy(lab: &Lab, nodes: &[&str]) {
    for node in nodes {
        lab.create(&pod(&format!("plain-{node}"), &plain(4)).with(json!({"spec": {"nodeName": node}})));
    }
    lab.running("plain", nodes.len());
}

#[track_caller]
fn assert_have_channels(lab: &Lab, pods: &[Value]) {
    pods.iter().for_each(|pod| assert_eq!(lab.channels(pod.name()), ["channel0"], "{}", pod.name()));
}

#[track_caller]
fn says(lab: &Lab, command: &str, words: &str) {
    let mut last = String::new();
    lab.until(&format!("{command} says {words:?}"), || {
        let output = lab.shell(&format!("kubectl cliquet {command} -n $NS")).1;
        if output != last {
            println!("$ kubectl cliquet {command}\n{output}");
        }
        last = output;
        last.contains(words).then_some(())
    });
}
