//! Many namespaces that scale a group between zero and its size at random. `MINUTES` sets for how long.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cliquet_e2e::{Lab, node_of};
use cliquet_service::cluster::{Change, watch};
use cliquet_simulation::build::*;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::figures::{Sample, heading, mebibytes, proc_file};

const NAMESPACES: usize = 200;
/// So each changes once a minute, on average.
const PAUSE: Duration = Duration::from_millis(300);
const PERIOD: Duration = Duration::from_secs(180);
const KINDS: [&str; 2] = ["plain", "annotated"];

fn namespace(number: usize) -> String {
    format!("function-{number}")
}

/// Scales the StatefulSets of one name for a period. It gives the seconds from each Pod's creation to its bind.
fn churn(lab: &Lab, name: &str, is_up: &mut [bool; NAMESPACES], random: &mut fastrand::Rng) -> Sample {
    let sets = Vec::from_iter((0..NAMESPACES).map(|number| lab.api_in(&namespace(number), "StatefulSet")));
    let (mut created, mut times) = (HashMap::new(), Sample::default());
    let scale = async {
        let start = Instant::now();
        while start.elapsed() < PERIOD {
            let number = random.usize(..NAMESPACES);
            is_up[number] ^= true;
            let patch =
                Patch::Merge(json!({"spec": {"replicas": if is_up[number] { 1 + number % 4 } else { 0 }}}));
            let (options, pause) = (PatchParams::default(), tokio::time::sleep(PAUSE));
            tokio::join!(sets[number].patch(name, &options, &patch), pause).0.unwrap();
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
    };
    let observe = async {
        let read = |pod: Pod| (pod.uid(), !node_of(&json!(pod)).is_empty());
        let mut changes = watch(Api::all(lab.client.clone()), Default::default(), read);
        while let Some(change) = changes.next().await {
            match change {
                Change::Apply((uid, false)) => drop(created.entry(uid).or_insert_with(Instant::now)),
                Change::Apply((uid, true)) => {
                    created.remove(&uid).iter().for_each(|it| times.add(it.elapsed().as_secs_f64()))
                }
                Change::Delete((uid, _)) => drop(created.remove(&uid)),
                Change::Reset(_) => {}
            }
        }
    };
    lab.runtime.block_on(async {
        tokio::select! {
            () = scale => {}
            () = observe => {}
        }
    });
    // One that is still waiting counts with its wait so far.
    created.values().for_each(|it| times.add(it.elapsed().as_secs_f64()));
    times
}

/// What is left of any group, by kind.
fn leftovers(lab: &Lab) -> String {
    let kinds = "pods,computedomains,resourceclaims,resourceclaimtemplates,gangs,moves";
    let objects =
        lab.try_run("kubectl", &["get", "--all-namespaces", "--output=name", kinds]).unwrap().lines().count();
    let entries: usize = lab.list("Clique").iter().map(|it| it["spec"]["domains"].items().len()).sum();
    let taints: usize = lab.list("Node").iter().map(|it| it["spec"]["taints"].items().len()).sum();
    if objects + entries + taints == 0 {
        "nothing".to_owned()
    } else {
        format!("{objects} objects, {entries} ledger entries, {taints} taints")
    }
}

pub fn run() {
    // Removing the lab is much quicker than emptying it.
    let mut lab = std::mem::ManuallyDrop::new(Lab::enter());
    for number in 0..NAMESPACES {
        lab.namespace = namespace(number);
        lab.create(&object("v1", "Namespace", &lab.namespace));
        lab.create(&stateful_set(KINDS[0], 0, &plain(4)));
        lab.create(&stateful_set(KINDS[1], 0, &indexed(0, 4)));
    }
    lab.until_quiet();
    let minutes: u64 = std::env::var("MINUTES").map_or(30, |it| it.parse().unwrap());
    let pid = std::fs::read_to_string(lab.state.join("allocator.pid")).unwrap();
    heading("Pods | Until minute | Median to bind | 99th percentile | The allocator's memory");
    for (name, periods) in KINDS.into_iter().zip([1, (minutes * 60).div_ceil(PERIOD.as_secs())]) {
        let (mut is_up, mut random) = ([false; NAMESPACES], fastrand::Rng::with_seed(1));
        for period in 1..=periods {
            let times = churn(&lab, name, &mut is_up, &mut random);
            let [median, tail] = [50, 99].map(|percent| times.percentile(percent) * 1000.0);
            let memory = mebibytes(&proc_file(pid.trim(), "status"), "VmRSS");
            println!(
                "| {name} | {} | {median:.0} ms | {tail:.0} ms | {memory:.1} MiB |",
                period * PERIOD.as_secs() / 60
            );
        }
        for number in (0..NAMESPACES).filter(|number| is_up[*number]) {
            lab.namespace = namespace(number);
            lab.patch("StatefulSet", name, json!({"spec": {"replicas": 0}}));
        }
        let left = (0..24)
            .map(|_| (std::thread::sleep(Duration::from_secs(5)), leftovers(&lab)).1)
            .find(|it| it == "nothing");
        println!("| Left of them: {} | | | | |", left.unwrap_or_else(|| leftovers(&lab)));
    }
}
