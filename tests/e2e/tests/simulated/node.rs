//! The node's two binaries against the stand-ins.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use cliquet_api::names::DRIVER;
use cliquet_plugin::wire::v1::dra_resource_health_client::DraResourceHealthClient;
use cliquet_plugin::wire::v1alpha1::{HealthStatus, NodeWatchResourcesRequest};

use crate::*;

/// A binary of the build that this test belongs to.
fn binary(name: &str) -> String {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name).display().to_string()
}

#[test]
fn probe_finds_the_clique_with_every_layout_of_nvml_and_fails_without_a_driver() {
    let lab = Lab::enter();
    let probe = |root: &str| lab.try_run(&binary("cliquet-plugin"), &["probe", "--driver-root", root]);
    for layout in 1..=3 {
        let restore = lab.set_standin("rack2-node1", "nvml", &format!("newest_layout={layout}"));
        let found = probe(lab.state.join("drivers/rack2-node1").to_str().unwrap()).unwrap();
        assert!(
            found.contains(&format!("fabric: Healthy\nclique: {}\nchannel major: 237\n", clique_id(2))),
            "{found}"
        );
        restore();
    }
    assert!(
        probe("/nonexistent").unwrap_err().contains("no libnvidia-ml.so.1 in the driver root /nonexistent")
    );
}

#[test]
fn off_the_fabric_only_a_hand_written_claim_succeeds_with_no_channel_and_no_imex() {
    let (lab, node) = (Lab::enter(), "rack2-node18");
    lab.defer(move |lab| {
        lab.wait("it is back", || lab.get("FabricNode", node).unwrap()["status"]["clique"] == clique_id(2))
    });
    let _ = lab.set_standin(node, "nvml", &format!("cluster={:032}", 0));
    lab.wait("the daemon says so", || {
        lab.daemon_log(node).contains("no fabric: GPU 0 has NVLink within its node only")
    });
    let runs = lab.imex_runs(node);
    let there = json!({"spec": {"nodeSelector": {label::HOSTNAME: node}}});
    lab.create(&pod("named", &indexed(0, 1)).with(json!({"spec": {"nodeName": node}})));
    // As `inject` leaves a DaemonSet's Pod, with no affinity for a clique.
    lab.until("the template exists", || lab.get("ResourceClaimTemplate", "nvlink-0"));
    lab.create(&pod("injected", &claiming(plain(1), "imex", "nvlink-0")).with(there.clone()));
    for name in ["named", "injected"] {
        lab.told("Pod", name, "has no NVLink fabric");
    }
    lab.wait("the plugin refuses too", || {
        std::fs::read_to_string(lab.state.join(format!("logs/{node}-plugin.log")))
            .unwrap()
            .contains("has no NVLink fabric")
    });
    assert!(lab.pods("").iter().all(|pod| pod["status"]["phase"] == "Pending"));
    lab.delete_all("Pod");

    lab.create(&hand_written("mine", 1, "Single"));
    lab.create(&pod("p", &claiming(plain(4), "imex", "mine-channel")).with(there));
    assert!(lab.running("p", 1)[0]["status"]["message"].is_null());
    lab.unmet("mine", "IMEXReady", "no NVLink fabric");
    let status = lab.get("ComputeDomain", "mine").unwrap()["status"].take();
    let listed = &status["nodes"][0];
    assert_eq!(status["status"], "Ready");
    assert_eq!((&listed["index"], listed["cliqueID"].text(), lab.imex_runs(node)), (&json!(-1), "", runs));
}

#[test]
fn a_daemon_restarts_a_crashing_imex_and_on_sigterm_ends_one_that_will_not_stop() {
    // It borrows the driver and the address of a node that is idle.
    let (lab, node, folder) = (Lab::enter(), "rack1-node1", tempfile::tempdir().unwrap());
    let address = lab.get("FabricNode", node).unwrap()["status"]["address"].text().to_owned();
    let at = |name: &str| folder.path().join(name).display().to_string();
    let _ = lab.set_standin(node, "imex", &format!("hosts={}\nignore_sigterm=1", at("hosts")));
    let mend = lab.set_standin(node, "imex", "crash=1");
    std::fs::write(at("hosts"), "").unwrap();
    let mut command = Command::new(binary("cliquet-daemon"));
    command.args(
        "run --socket ./socket --work-folder work --hosts-file hosts --device-folder dev --address"
            .split(' '),
    );
    command.arg(address).arg("--driver-root").arg(lab.state.join("drivers").join(node)).current_dir(&folder);
    let mut daemon = command.stderr(std::fs::File::create(at("log")).unwrap()).spawn().unwrap();
    let check = || lab.try_run(&binary("cliquet-daemon"), &["check", "--socket", &at("socket")]);

    let mut stream = lab.until("it listens", || UnixStream::connect(at("socket")).ok());
    // Written out, because plugins of this version must be understood for ever.
    let request = r#"{"version":1,"message":{"id":7,"desired":{"run":{"seat":{"domain":"d","slot":1,"slots":2},"peers":{}}}}}"#;
    writeln!(stream, "{request}").unwrap();
    let failure = BufReader::new(&stream)
        .lines()
        .map(Result::unwrap)
        .find(|line| line.contains(r#""failed":"#))
        .unwrap();
    assert!(failure.contains("told to crash") && failure.contains(r#""request":7"#), "{failure}");
    drop(stream);
    mend();
    lab.wait("IMEX is ready", || check().is_ok_and(|state| state.starts_with("Ready")));

    lab.try_run("sh", &["-c", &format!("kill {}", daemon.id())]).unwrap();
    assert!(daemon.wait().unwrap().success() && check().is_err());
    let log = std::fs::read_to_string(at("log")).unwrap();
    assert!(
        ["started as node 1", "SIGTERM", "killing it", "stopped IMEX"].iter().all(|line| log.contains(line)),
        "{log}"
    );
    assert_eq!(std::fs::read_to_string(at("hosts")).unwrap(), "");
}

#[test]
fn a_node_hears_nothing_of_the_domains_of_other_racks() {
    let lab = Lab::enter();
    // The count includes the bookmarks that every watch gets once a minute, so one run without them is enough.
    let is_local = |attempt| {
        lab.clear();
        lab.until_quiet();
        let (_, traffic) = lab.traffic_of(|| {
            lab.create(&group(&format!("g{attempt}"), 18));
            lab.groups(18);
            lab.until_quiet();
        });
        let hearers = |resource: &str| {
            let writes = traffic.writes.iter().filter(|(write, _)| write.contains(resource));
            traffic.watch_events[resource].div_ceil(writes.map(|(_, count)| count).sum())
        };
        eprintln!("{traffic:?}");
        // The allocator, the lab's kubelet and Kubernetes' controllers hear everything.
        let (everywhere, others) = (4, ["fabricnodes", "computedomains", "resourceclaims", "pods"]);
        hearers("cliques") <= 18 + everywhere && others.into_iter().all(|it| hearers(it) <= 1 + everywhere)
    };
    assert!((0..8).any(is_local));
}

#[test]
fn the_health_stream_is_served_in_its_first_stable_version_too() {
    let lab = Lab::enter();
    // The folder's own path is too long for a socket.
    let folder = File::open(lab.state.join(format!("roots/rack1-node1/kubelet/plugins/{DRIVER}"))).unwrap();
    let first = lab.runtime.block_on(async {
        let socket = format!("unix:///proc/self/fd/{}/cliquet.sock", folder.as_raw_fd());
        let mut client = DraResourceHealthClient::connect(socket).await.unwrap();
        client.node_watch_resources(NodeWatchResourcesRequest {}).await.unwrap().get_mut().message().await
    });
    let devices = first.unwrap().unwrap().devices;
    assert_eq!(Vec::from_iter(devices.iter().map(|it| it.health())), [HealthStatus::Healthy; 2]);
}
