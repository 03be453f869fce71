//! The real control plane and allocator with light nodes: binding a flood of Pods, then memory, rest and restarts.

use std::collections::BTreeMap;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::time::{Duration, Instant};

use cliquet_allocator::run::{Term, allocate};
use cliquet_api::names::annotation;
use cliquet_e2e::{Lab, Traffic, grouped_pods, plain_pods};
use cliquet_simulation::build::*;
use cliquet_simulation::controllers::pods_of;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::figures::{IDLE_TIME, Sample, cpu_seconds, heading, mebibytes, proc_file};
use crate::startup::start;
use crate::{Running, helper, realistic};

const PODS_PER_NODE: usize = 10;
const GANG: usize = 9 * 18;

/// The real one gives up its Lease and its snapshot when the API server is away for as long as a restart takes here.
#[tokio::main(worker_threads = 2)]
pub async fn allocate_without_lease() {
    cliquet_service::process::init_logs();
    let client = cliquet_service::cluster::connect().await.unwrap();
    let term = Term {
        settings: Default::default(),
        writes_per_second: 300,
        public_flags: Vec::new(),
        last_term_end: None,
    };
    allocate(client, term, &Default::default()).await;
}

/// One flood of Pods.
struct Run {
    until_bound: f64,
    traffic: Traffic,
    /// The processor's seconds by program, until all is quiet again.
    spent: BTreeMap<String, f64>,
}

fn cpu_by_program(lab: &Lab) -> BTreeMap<String, f64> {
    let groups = "$(cut -d' ' -f1 $LAB_STATE/pids/{control-plane,simulated} | paste -sd,)";
    let (_, listed) = lab.shell(&format!("pgrep -l -g {groups} 'kube|etcd|cliquet|nodes'"));
    let processes = listed.lines().filter_map(|line| line.split_once(' '));
    processes.map(|(pid, name)| (name.to_owned(), cpu_seconds(&proc_file(pid, "stat")))).collect()
}

/// `bind` makes the Pods, and gives the seconds until the last is bound.
fn measure(lab: &Lab, bind: &dyn Fn() -> f64) -> Run {
    lab.delete_all("Job");
    lab.purge();
    lab.clear();
    lab.until_quiet();
    let before = cpu_by_program(lab);
    let (until_bound, traffic) = lab.traffic_of(|| (bind(), lab.until_quiet()).0);
    let mut spent = cpu_by_program(lab);
    spent.iter_mut().for_each(|(name, seconds)| *seconds -= before[name]);
    Run { until_bound, traffic, spent }
}

/// It takes the ways in turn. The first is the yardstick, and the Pods of the last are left running.
fn compare(lab: &Lab, pods: usize, rounds: usize, ways: &[(&str, &dyn Fn() -> f64)]) {
    let mut all = Vec::from_iter(ways.iter().map(|_| Vec::new()));
    for _ in 0..rounds {
        all.iter_mut().zip(ways).for_each(|(runs, (_, bind))| runs.push(measure(lab, bind)));
    }
    let times = |runs: &[Run]| Sample::from_iter(runs.iter().map(|run| run.until_bound));
    for ((name, _), runs) in ways.iter().zip(&all) {
        let writes =
            Sample::from_iter(runs.iter().map(|run| run.traffic.total_writes() as f64 / pods as f64));
        let spent = runs[0].spent.keys().map(|program| {
            format!("{program} {:.1}", Sample::from_iter(runs.iter().map(|run| run.spent[program])).median())
        });
        println!(
            "| {pods} {name} | {} | {:.2} | {:.1} | {} | {} |",
            times(runs).show(1, " s"),
            times(runs).median() / times(&all[0]).median(),
            writes.median(),
            runs.iter().map(|run| run.traffic.throttled).sum::<usize>(),
            Vec::from_iter(spent).join(", "),
        );
    }
}

/// One group, and then gangs of 9 racks. Their Jobs are not the Job controller's, which makes only 20 Pods a second.
fn pods_in_gangs(lab: &Lab, count: usize) -> impl Iterator<Item = Value> {
    let jobs = (1..=(count - 18) / GANG).map(|number| {
        let job =
            job(&format!("gang-{number}"), GANG, &indexed(number, 4).annotated(annotation::SEGMENT_SIZE, 18));
        lab.create(&job.with(json!({"spec": {"managedBy": "lab.test/flood"}})))
    });
    // With a made-up owner, the garbage collector would remove them.
    let pods = |job: Value| {
        pods_of(&job).into_iter().map(move |mut pod| {
            pod["metadata"]["ownerReferences"][0]["uid"] = job["metadata"]["uid"].clone();
            pod
        })
    };
    grouped_pods(18).chain(Vec::from_iter(jobs).into_iter().flat_map(pods))
}

fn compare_floods(lab: &Lab, pods: usize, rounds: usize, with_gangs: bool) {
    let plain = || lab.flood(plain_pods(pods)).as_secs_f64();
    let annotated = || lab.flood(grouped_pods(pods)).as_secs_f64();
    let in_gangs = || lab.flood(pods_in_gangs(lab, pods)).as_secs_f64();
    let ways: [(_, &dyn Fn() -> f64); 3] =
        [("plain", &plain), ("annotated", &annotated), ("in gangs", &in_gangs)];
    compare(lab, pods, rounds, &ways[..2 + usize::from(with_gangs)]);
}

/// The real Job controller makes the Pods.
fn compare_jobs(lab: &Lab) {
    let bind = |template: Value| start(lab, 256, &[job("job", 256, &template)])[1];
    let gang = || bind(indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 16));
    compare(lab, 256, 3, &[("of a plain Job", &|| bind(plain(4))), ("of a gang", &gang)]);
}

fn allocator(lab: &Lab) -> String {
    std::fs::read_to_string(lab.state.join("allocator.pid")).unwrap().trim().to_owned()
}

fn signal(lab: &Lab, name: &str, pid: &str) {
    lab.try_run("kill", &[name, pid]).unwrap();
}

/// The time of each line of a log that holds this text.
fn logged(log: &Path, text: &str) -> Vec<Timestamp> {
    let time = |line: &str| serde_json::from_str::<Value>(line).ok()?["timestamp"].text().parse().ok();
    std::fs::read_to_string(log)
        .unwrap()
        .lines()
        .filter(|line| line.contains(text))
        .filter_map(time)
        .collect()
}

/// The seconds that a new leader takes to read the cluster, and then to choose a clique for a group that waits.
fn restart(lab: &Lab) -> [f64; 2] {
    let log = lab.state.join("logs/allocator.log");
    grouped_pods(18).for_each(|pod| lab.delete("Pod", pod.name()));
    lab.wait("its Pods have gone", || grouped_pods(18).all(|pod| lab.get("Pod", pod.name()).is_none()));
    lab.delete("ComputeDomain", "nvlink-0");
    lab.wait("the rack is free", || lab.get("ComputeDomain", "nvlink-0").is_none());
    lab.until_quiet();
    let (old, decisions) = (allocator(lab), logged(&log, "record the clique").len());
    signal(lab, "-STOP", &old);
    lab.create_pods(grouped_pods(18));
    signal(lab, "-KILL", &old);
    let decided = lab.until("it decides", || logged(&log, "record the clique").get(decisions).copied());
    let [leading, read] = ["\"leading\"", "read the cluster"].map(|text| logged(&log, text).pop().unwrap());
    [read.duration_since(leading), decided.duration_since(read)].map(|time| time.as_secs_f64())
}

/// What it costs any client to get the larger kinds in JSON, without reading them.
fn bare_list(lab: &Lab) -> f64 {
    let paths = "api/v1/pods api/v1/nodes apis/resource.k8s.io/v1/resourceclaims apis/cliquet.dev/v1alpha1/fabricnodes";
    let start = Instant::now();
    let (code, output) =
        lab.shell(&format!("xargs -P0 -d' ' -I@ kubectl get --raw /@ < <(printf '{paths}') >/dev/null"));
    assert_eq!(code, 0, "{output}");
    start.elapsed().as_secs_f64()
}

/// The peak while it lists all Pods again, with the old snapshot still in use.
fn memory_in_relist(lab: &Lab) -> f64 {
    let (log, real) = (lab.state.join("logs/relist.log"), allocator(lab));
    signal(lab, "-STOP", &real);
    let mut command = helper("allocator-without-lease");
    command.env("KUBECONFIG", lab.state.join("pki/allocator.conf")).stderr(File::create(&log).unwrap());
    let child = Running(command.spawn().unwrap());
    let (pid, lists) = (child.0.id().to_string(), || logged(&log, r#""listed","kind":"Pod""#).len());
    lab.wait("it has read the cluster", || !logged(&log, "read the cluster").is_empty());
    // A new API server knows nothing older than itself, so a watch that has missed a change must list again.
    signal(lab, "-STOP", &pid);
    lab.patch("Namespace", &lab.namespace, json!({"metadata": {"labels": {"missed": "true"}}}));
    let group = "-g $(cut -d' ' -f1 $LAB_STATE/pids/control-plane)";
    assert_eq!(lab.shell(&format!("kill -KILL $(pgrep {group} -x kube-apiserver)")).0, 0);
    lab.wait("the API server is back", || lab.try_run("kubectl", &["get", "--raw", "/readyz"]).is_ok());
    signal(lab, "-CONT", &pid);
    (0..60).find(|_| (std::thread::sleep(Duration::from_secs(5)), lists() > 1).1).expect("it lists again");
    std::thread::sleep(Duration::from_secs(10));
    mebibytes(&proc_file(pid, "status"), "VmHWM")
}

pub fn run() {
    // Removing the lab is much quicker than emptying it.
    let lab = ManuallyDrop::new(Lab::enter());
    let nodes = lab.list("Node");
    heading("Pods | Until the last is bound | Against plain | Writes per node | 429s | Processor seconds");
    if nodes.len() < 1000 {
        compare_floods(&lab, 216, 3, false);
        compare_jobs(&lab);
    }
    compare_floods(&lab, nodes.len(), if nodes.len() < 1000 { 3 } else { 1 }, true);

    let others = nodes.iter().cycle().take(nodes.len() * (PODS_PER_NODE - 1)).enumerate();
    lab.create_pods(others.map(|(number, node)| {
        let template = realistic(plain(0)).with(json!({"spec": {"nodeName": node.name()}}));
        pod(&format!("other-{number}"), &template)
    }));
    lab.until_quiet();
    heading(&format!(
        "The allocator, with {} nodes and {} Pods | Result",
        nodes.len(),
        nodes.len() * PODS_PER_NODE
    ));
    let peak = || mebibytes(&proc_file(allocator(&lab), "status"), "VmHWM");
    println!("| Peak memory, from its start through the floods | {:.0} MiB |", peak());

    let cpu = || cpu_seconds(&proc_file(allocator(&lab), "stat"));
    let ((before, (), after), traffic) = lab.traffic_of(|| (cpu(), std::thread::sleep(IDLE_TIME), cpu()));
    println!("| Share of a core at rest | {:.2}% |", 100.0 * (after - before) / IDLE_TIME.as_secs_f64());
    println!("| Writes in {IDLE_TIME:?} at rest | {:?} |", traffic.writes);

    let restarts = [(); 3].map(|()| (restart(&lab), lab.until_quiet(), bare_list(&lab)));
    let seconds =
        |pick: fn(&([f64; 2], (), f64)) -> f64| Sample::from_iter(restarts.iter().map(pick)).show(2, " s");
    println!("| A bare list | {} |", seconds(|it| it.2));
    println!("| Reading the cluster after a restart | {} |", seconds(|it| it.0[0]));
    println!("| From then to the first decision | {} |", seconds(|it| it.0[1]));
    println!("| Peak memory after a restart | {:.0} MiB |", peak());
    println!("| Peak memory in a relist | {:.0} MiB |", memory_in_relist(&lab));
}
