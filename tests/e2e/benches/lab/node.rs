//! What Cliquet costs a real node that serves a domain: the time of a Prepare, memory, and the processor at rest.

use std::time::Instant;

use cliquet_api::claims::{claim_spec, direct_allocation};
use cliquet_api::names::{DIRECT_CLASS, DRIVER};
use cliquet_api::resources::AllocationMode;
use cliquet_e2e::Lab;
use cliquet_plugin::wire::dra::dra_plugin_client::DraPluginClient;
use cliquet_plugin::wire::dra::{Claim, NodePrepareResourcesRequest, NodeUnprepareResourcesRequest};
use cliquet_simulation::build::*;
use serde_json::json;

use crate::figures::{IDLE_TIME, Sample, cpu_seconds, heading, mebibytes};

const PREPARES: usize = 500;
const PARTS: [&str; 2] = ["plugin", "daemon"];

fn proc_files(lab: &Lab, part: &str, name: &str) -> Vec<String> {
    let script = format!("cat /proc/$(pgrep -of '^/usr/local/bin/cliquet-{part} run')/{name}");
    lab.list("Node").iter().map(|node| lab.in_node(node.name(), &script)).collect()
}

/// Each call is for a claim that the plugin has no record of, so it reads the API server and writes its files.
fn prepare(lab: &Lab, domain: &str) {
    let pod = &lab.pods("group")[0];
    let node = cliquet_e2e::node_of(pod);
    let spec = json!({"spec": claim_spec(DIRECT_CLASS, domain, AllocationMode::Single)});
    let created = lab.create(&object("resource.k8s.io/v1", "ResourceClaim", "timed").with(spec));
    let consumer = json!({"resource": "pods", "name": pod.name(), "uid": pod["metadata"]["uid"]});
    let status = json!({"allocation": direct_allocation(domain, node), "reservedFor": [consumer]});
    lab.patch("ResourceClaim", "timed", json!({"status": status}));
    let uid = created["metadata"]["uid"].text().to_owned();
    let claims = vec![Claim { namespace: lab.namespace.clone(), name: "timed".to_owned(), uid: uid.clone() }];
    // The whole path is too long for a socket.
    std::env::set_current_dir(lab.state.join(format!("roots/{node}/var/lib/kubelet/plugins/{DRIVER}")))
        .unwrap();
    let mut plugin = lab.runtime.block_on(DraPluginClient::connect("unix:cliquet.sock")).unwrap();
    let (mut reads, mut prepares) = (Sample::default(), Sample::default());
    for _ in 0..PREPARES {
        // Calls come singly, and the plugin limits the rate of its own.
        std::thread::sleep(std::time::Duration::from_millis(60));
        let start = Instant::now();
        let call = plugin.node_prepare_resources(NodePrepareResourcesRequest { claims: claims.clone() });
        let answer = lab.runtime.block_on(call).unwrap().into_inner();
        prepares.add(start.elapsed().as_secs_f64() * 1000.0);
        assert_eq!(answer.claims[&uid].error, "");
        let call = plugin.node_unprepare_resources(NodeUnprepareResourcesRequest { claims: claims.clone() });
        lab.runtime.block_on(call).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
        let start = Instant::now();
        lab.get("ResourceClaim", "timed").unwrap();
        reads.add(start.elapsed().as_secs_f64() * 1000.0);
    }
    heading("Call | Median | 99th percentile");
    for (name, times) in [("Reading the claim", reads), ("Prepare", prepares)] {
        println!("| {name} | {} | {:.1} ms |", times.show(1, " ms"), times.percentile(99));
    }
}

pub fn run() {
    let lab = Lab::enter();
    let nodes = lab.list("Node").len();
    lab.create(&stateful_set("group", nodes, &indexed(0, 4)));
    lab.running("group", nodes);
    let domain = lab.ready_domain("nvlink-0", nodes);
    prepare(&lab, domain["metadata"]["uid"].text());

    let cpu =
        || PARTS.map(|part| Vec::from_iter(proc_files(&lab, part, "stat").iter().map(|it| cpu_seconds(it))));
    let ((before, (), after), traffic) = lab.traffic_of(|| (cpu(), std::thread::sleep(IDLE_TIME), cpu()));
    heading("Process | Resident | Of that, not backed by files | Share of a core at rest");
    for (position, part) in PARTS.into_iter().enumerate() {
        let statuses = proc_files(&lab, part, "status");
        let memory =
            |field| Sample::from_iter(statuses.iter().map(|it| mebibytes(it, field))).show(1, " MiB");
        let spent = after[position].iter().zip(&before[position]).map(|(after, before)| after - before);
        let share = Sample::from_iter(spent.map(|seconds| 100.0 * seconds / IDLE_TIME.as_secs_f64()));
        println!("| {part} | {} | {} | {} |", memory("VmRSS"), memory("RssAnon"), share.show(3, "%"));
    }
    println!("\nWrites in {IDLE_TIME:?} at rest: {:?}", traffic.writes);
}
