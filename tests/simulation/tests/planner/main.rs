//! The pure planner, in a cluster in memory.

mod beside_nvidia;
mod changes;
mod cures;
mod devices;
mod drains;
mod durations;
mod evictions;
mod exclusive;
mod explanations;
mod fabric;
mod gangs;
mod gpu_claims;
mod hand_written;
mod health;
mod holdings;
mod invariants;
mod isolation;
mod kueue;
mod neighbours;
mod network;
mod numbering;
mod nvidia;
mod packing;
mod peers;
mod pod_groups;
mod provisioning;
mod queue;
mod quotas;
mod recovery;
mod repacking;
mod rollouts;
mod runs;
mod shortcuts;
mod sizes;
mod spares;
mod spread;
mod stale;
mod subgroups;
mod upgrades;
mod volumes;
mod wholeness;

use std::collections::BTreeSet;
use std::time::Duration;

use cliquet_api::driver::Driver;
use cliquet_api::names::annotation;
use cliquet_planner::Settings;
use cliquet_planner::model::Kind;
use cliquet_planner::report::Topic;
use cliquet_planner::writes::Purpose;
use cliquet_simulation::build::*;
use cliquet_simulation::controllers::pods_of;
use cliquet_simulation::world::{LINGER, Leader, World};
use serde_json::{Value, json};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// Runs a test under each driver, with claims that are made from their templates.
fn under_both_drivers(racks: &[usize], test: impl Fn(World)) {
    for driver in [Driver::Cliquet, Driver::Nvidia] {
        println!("under {driver:?}");
        let mut world = World::with_settings(racks, Settings { driver, ..Settings::default() });
        world.makes_claims = true;
        test(world);
    }
}

/// A StatefulSet of whole nodes that is a group by itself.
fn group(name: &str, pods: usize) -> Value {
    stateful_set(name, pods, &indexed(0, 4).annotated(annotation::SCOPE, "workload"))
}

fn with_template(workload: Value, patch: Value) -> Value {
    workload.with(json!({"spec": {"template": patch}}))
}

fn ranked(name: &str, pods: usize, priority: i32) -> Value {
    with_template(group(name, pods), json!({"spec": {"priority": priority}}))
}

fn evicted(world: &World) -> Vec<&str> {
    world
        .leader
        .written
        .iter()
        .filter(|(purpose, _)| *purpose == Purpose::EvictPod)
        .map(|(_, pod)| pod.as_str())
        .collect()
}

fn racks(world: &World, prefix: &str) -> Vec<usize> {
    world.running(prefix).values().map(|node| rack_of(node)).collect::<BTreeSet<_>>().into_iter().collect()
}

fn start(world: &mut World, workload: Value) {
    world.submit(workload);
    world.wait(SECOND);
}

/// A Job of whole nodes, in segments of this size.
fn gang(name: &str, pods: usize, segment: usize) -> Value {
    job(name, pods, &indexed(0, 4).annotated(annotation::SEGMENT_SIZE, segment))
}

/// Deletes workloads and their Pods.
fn end(world: &mut World, prefix: &str) {
    for kind in world.settings.workloads.sized().map(Kind::Workload) {
        let names = world.all(kind).map(|it| it.name().to_owned()).filter(|it| it.starts_with(prefix));
        Vec::from_iter(names).iter().for_each(|name| world.delete(kind, name));
    }
    delete_pods(world, prefix);
}

fn delete_pods(world: &mut World, prefix: &str) {
    let pods: Vec<_> =
        world.all(Kind::Pod).map(|pod| pod.name().to_owned()).filter(|it| it.starts_with(prefix)).collect();
    pods.iter().for_each(|pod| world.delete(Kind::Pod, pod));
    world.wait(SECOND);
}

fn occupy(world: &mut World, node: &str, gpus: u32) {
    world.create(pod(&format!("plain-{node}"), &plain(gpus)).with(json!({"spec": {"nodeName": node}})));
}

/// The status and reason of one condition of each ComputeDomain.
fn conditions(world: &World, kind: &str) -> Vec<String> {
    let all = world.all(Kind::ComputeDomain).flat_map(|domain| domain["status"]["conditions"].items());
    all.filter(|it| it["type"] == kind)
        .map(|it| format!("{} {}", it["status"].text(), it["reason"].text()))
        .collect()
}

fn set_quota(world: &mut World, hard: u32, used: u32) {
    let amount = |gpus: u32| json!({"requests.nvidia.com/gpu": gpus.to_string()});
    world.remove(Kind::ResourceQuota, "gpus");
    world.create(
        object("v1", "ResourceQuota", "gpus")
            .with(json!({"status": {"hard": amount(hard), "used": amount(used)}})),
    );
}

#[track_caller]
fn assert_told(world: &World, pod: &str, words: &str) {
    assert!(world.leader.why(pod).contains(words), "{pod} was told {:?}", world.leader.why(pod));
}

fn annotate(workload: Value, key: &str, value: impl ToString) -> Value {
    with_template(workload, json!({"metadata": {"annotations": {key: value.to_string()}}}))
}

/// Lets time pass, in which a workload's controller replaces its Pods within a few seconds.
fn run_for(world: &mut World, workload: &Value, time: Duration) {
    let end = world.now + time;
    while world.now < end {
        world.wait(5 * SECOND);
        let missing = Vec::from_iter(
            pods_of(workload).into_iter().filter(|it| world.get(Kind::Pod, it.name()).is_none()),
        );
        missing.into_iter().for_each(|pod| world.create(pod));
    }
    world.wait(SECOND);
}

fn set_ready(world: &mut World, node: &str, is_ready: bool) {
    world.patch(Kind::Node, node, node_conditions(is_ready, &[]));
}

fn move_phases(world: &World) -> Vec<&str> {
    world.all(Kind::Move).map(|it| it["spec"]["phase"].text()).collect()
}

/// Of a Pod that runs, a domain or a workload.
#[track_caller]
fn assert_warned(world: &World, name: &str, words: &str) {
    let told = world.leader.events.get(&(name.to_owned(), Topic::Recovery));
    assert!(told.is_some_and(|it| it.contains(words)), "{name} was told {told:?}");
}

fn budget(app: &str, allowed: usize, healthy: usize, desired: usize, expected: usize) -> Value {
    let status = json!({"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": desired, "expectedPods": expected});
    object("policy/v1", "PodDisruptionBudget", app)
        .with(json!({"spec": {"selector": {"matchLabels": {"app": app}}}, "status": status}))
}

fn linger(world: &mut World, pod: &str) {
    world.patch(Kind::Pod, pod, json!({"metadata": {"annotations": {LINGER: ""}}}));
}

fn stop_lingering(world: &mut World, pod: &str) {
    world.patch(Kind::Pod, pod, json!({"metadata": {"annotations": {LINGER: null}}}));
}
