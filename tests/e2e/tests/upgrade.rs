//! From the last release to the working tree, back, and forth again, under running jobs on 2 racks of 6 kubelets.
//!
//! `UPDATE_FIXTURES=1` also saves what that release has stored, for tests/simulation/tests/released.rs.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::Path;

use cliquet_api::names::{annotation, label};
use cliquet_e2e::*;
use cliquet_simulation::build::*;
use serde_json::{Value, json};

/// Each with its number of Pods.
const EXAMPLES: [(&str, usize); 11] = [
    ("cron-job", 6),
    ("deployment", 8),
    ("grove", 8),
    ("job", 4),
    ("job-set", 8),
    ("leader-worker-set", 12),
    ("mpi-job", 5),
    ("pytorch-job", 4),
    ("ray-cluster", 9),
    ("stateful-set", 6),
    ("train-job", 4),
];
/// The last release does not know these kinds, and the changelog says to restart them.
const NEWER: [&str; 4] = ["node-set", "role-based-group", "volcano-job", "workflow"];
const IDLE: &str = "rack1-node6";

/// Takes all but one node of the first rack, under domain isolation.
fn start_in_first_rack(lab: &Lab) {
    let idle =
        json!([{"matchExpressions": [{"key": label::HOSTNAME, "operator": "NotIn", "values": [IDLE]}]}]);
    let placed = |template| in_rack(1, template).with(node_affinity(idle.clone()));
    lab.create(&stateful_set(
        "patient",
        2,
        &placed(indexed(0, 4)).annotated(annotation::WAIT_FOR_PEERS, true),
    ));
    lab.running("", 2);
    lab.create(&hand_written("mine", 2, "Single"));
    lab.create(&stateful_set("mine", 2, &placed(claiming("mine-channel"))));
    lab.create(&pod("scheduled", &placed(indexed(1, 4)).annotated(annotation::PLACEMENT, "scheduler")));
    lab.running("", 5);
}

/// Runs every kind of workload in the second, under channel isolation.
fn start_in_second_rack(lab: &Lab) -> Vec<Lab> {
    let gpus = json!({"nvidia.com/gpu": "64"});
    for node in (1..=6).map(|number| node_name(2, number)) {
        lab.patch("Node", &node, json!({"status": {"capacity": gpus, "allocatable": gpus}}));
        lab.wait("it shares IMEX", || lab.fabric(&node)["imex"]["connected"].items().len() == 5);
    }
    lab.patch("Node", IDLE, json!({"spec": {"unschedulable": true}}));
    assert_eq!(std::fs::read_dir("../../examples/workloads").unwrap().count(), EXAMPLES.len() + NEWER.len());
    let start = |(name, pods)| {
        let lab = Lab::enter();
        start_example(&lab, name);
        lab.running("", pods);
        lab
    };
    let labs = EXAMPLES.map(start).into();
    lab.patch("Node", IDLE, json!({"spec": {"unschedulable": null}}));
    labs
}

/// All that an upgrade must leave as it is, once every domain is connected.
fn lasting(labs: &[Lab]) -> Value {
    let (mut domains, mut pods, mut imex) = (Vec::new(), Vec::new(), serde_json::Map::new());
    for lab in labs {
        for domain in lab.list("ComputeDomain") {
            let nodes =
                lab.ready_domain(domain.name(), domain["status"]["nodes"].items().len())["status"]["nodes"]
                    .take();
            domains.push(json!([domain.name(), domain["metadata"]["uid"], nodes]));
        }
        for pod in lab.list("Pod") {
            let container = &pod["status"]["containerStatuses"][0];
            pods.push(json!([
                pod["metadata"]["uid"],
                domain_of(&pod),
                container["containerID"],
                container["state"]
            ]));
        }
        imex.extend(lab.held().into_iter().map(|node| (node.clone(), Value::Null)));
        assert!(lab.list("Event").iter().all(|event| event["reason"] != "ImexRestarted"));
    }
    imex.iter_mut().for_each(|(node, pid)| *pid = json!(labs[0].in_node(node, "pgrep -x nvidia-imex")));
    json!({"domains": domains, "pods": pods, "imex": imex})
}

/// A running job can replace a Pod on its old daemon, and a new one runs on a daemon of this tag.
fn goes_on_serving(lab: &Lab, tag: &str) {
    lab.replace("patient-0");
    let has_tag = |pod: &Value| pod["spec"]["containers"][0]["image"].text().ends_with(tag);
    lab.wait("the idle node's daemon is replaced", || {
        let daemon = lab.component_on("daemon", IDLE);
        lab.list_in("cliquet-system", "Pod").iter().any(|pod| pod.name() == daemon && has_tag(pod))
    });
}

fn save_fixtures(labs: &[Lab]) {
    let (lab, folder) = (&labs[0], Path::new("../simulation/fixtures/released"));
    let save = |name: &str, value: Value| {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join(format!("{name}.json")), format!("{value:#}\n")).unwrap();
    };
    let plain = |mut object: Value| {
        object["metadata"].as_object_mut().unwrap().remove("managedFields");
        object
    };
    save("ledgers", lab.list("Clique").into_iter().map(plain).collect());
    save("domains", lab.list("ComputeDomain").into_iter().map(plain).collect());
    let node = |name: &str| {
        let records =
            lab.claim_files(name).into_iter().filter(|path| path.contains("cliquet-claims")).map(|path| {
                let uid = Path::new(&path).file_stem().unwrap().display().to_string();
                (uid, serde_json::from_str::<Value>(&lab.in_node(name, &format!("cat {path}"))).unwrap())
            });
        let pid = std::fs::read_to_string(lab.state.join(format!("pids/node-{name}"))).unwrap();
        let socket = format!("/proc/{}/root/run/cliquet/daemon.sock", pid.split(' ').next().unwrap());
        let report = BufReader::new(UnixStream::connect(socket).unwrap()).lines().next().unwrap().unwrap();
        json!({"fabricNode": lab.get("FabricNode", name).map(plain), "records": Value::from_iter(records), "report": report})
    };
    let second = labs[1].held().pop_first().unwrap();
    save("nodes", lab.held().iter().chain([&second]).map(|name| node(name)).collect());
}

#[test]
fn an_upgrade_and_a_rollback_restart_no_imex_refuse_no_pod_and_rename_no_domain() {
    let (lab, released) = (Lab::enter(), std::env::var("RELEASED_SOURCE").unwrap());
    let values = format!("-f {released}/tests/lab/config/values.yaml --set isolation=channel");
    start_in_first_rack(&lab);
    lab.helm(&format!(
        "upgrade cliquet {released}/charts/cliquet {values} --set image.tag=released --wait=legacy"
    ))
    .unwrap();
    let others = start_in_second_rack(&lab);
    // The whole lab is thrown away, which is quicker than clearing each namespace.
    let labs = &*Vec::from_iter([lab].into_iter().chain(others)).leak();
    let (lab, mut before) = (&labs[0], lasting(labs));
    if std::env::var_os("UPDATE_FIXTURES").is_some() {
        save_fixtures(labs);
    }

    let mut change_release = |command: &str, tag: &str| {
        while_admitting(|| drop(lab.helm(command).unwrap()));
        assert_eq!(lasting(labs), before, "after helm {command}");
        goes_on_serving(lab, tag);
        let newcomer = Lab::enter();
        newcomer.create(&pod(tag, &on(IDLE, indexed(0, 4))));
        newcomer.running(tag, 1);
        drop(newcomer);
        let after = lasting(labs);
        assert_eq!((&after["domains"], &after["imex"]), (&before["domains"], &before["imex"]));
        // A hand-written domain gives up a node with its Pod, so only the other node's IMEX lasts.
        let staying = lab.get("Pod", "mine-1").unwrap();
        lab.replace("mine-0");
        before = lasting(labs);
        assert_eq!(before["imex"][node_of(&staying)], after["imex"][node_of(&staying)]);
    };
    change_release(&format!("upgrade cliquet charts/cliquet {values} --wait"), "dev");
    let differences = lab.shell("kubectl diff --server-side --field-manager helm -f charts/cliquet/crds -f charts/cliquet/files/computedomains.yaml");
    assert_eq!(differences, (0, String::new()));
    // The released allocator cannot spare Helm 4's own kind of wait the daemons that jobs keep.
    change_release("rollback cliquet --wait=legacy", "released");
    change_release("upgrade cliquet charts/cliquet --reuse-values --set image.tag=dev --wait", "dev");
}
