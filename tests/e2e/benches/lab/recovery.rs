//! How long it takes to get over a fault, on one rack of real kubelets. `ROWS` picks rows by a word in their name.

use std::time::{Duration, Instant};

use cliquet_e2e::*;
use cliquet_simulation::build::*;

use crate::figures::{Sample, heading};

const RUNS: usize = 5;

fn time_until(mut condition: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "it does not recover");
        std::thread::sleep(Duration::from_millis(20));
    }
    start.elapsed()
}

/// From the stop until the other replica holds the Lease. A frozen leader stands for one whose node is lost.
fn handover(is_clean: bool) -> Duration {
    let lab = Lab::enter();
    let leader = || lab.list_in("cliquet-system", "Lease")[0]["spec"]["holderIdentity"].text().to_owned();
    lab.wait("both replicas run", || {
        lab.is_at_rest() && lab.in_node("control-plane", "pgrep -x cliquet-allocat").lines().count() == 2
    });
    std::thread::sleep(Duration::from_millis(fastrand::u64(..2000)));
    let old = leader();
    let find = format!(
        "for pid in $(pgrep -x cliquet-allocat); do grep -qa POD_NAME={old} /proc/$pid/environ && echo $pid; done; true"
    );
    let send = |signal| drop(lab.in_node("control-plane", &format!("kill -{signal} $({find})")));
    let start = Instant::now();
    match is_clean {
        true => drop(lab.in_system(&format!("delete pod {old} --wait=false"))),
        false => send("STOP"),
    }
    time_until(|| ![old.as_str(), ""].contains(&leader().as_str()));
    let time = start.elapsed();
    (!is_clean).then(|| send("CONT"));
    time
}

/// From the end of a blocker until the API shows the Pod running.
fn start_after(standin: &str, setting: &str, told: &str) -> Duration {
    let (lab, node) = (Lab::enter(), "rack1-node1");
    let clear = lab.set_standin(node, standin, setting);
    if standin == "nvml" {
        lab.wait("the plugin has noticed", || lab.fabric(node)["fabric"]["state"] != "Healthy");
    }
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.told("Pod", "p", told);
    std::thread::sleep(Duration::from_millis(1000 + fastrand::u64(..1000)));
    clear();
    time_until(|| lab.get("Pod", "p").unwrap()["status"]["phase"] == "Running")
}

/// From a fault until a condition of its domain names the node.
fn detection(fault: &str, cure: &str) -> Duration {
    let (lab, node) = (Lab::enter(), "rack1-node1");
    lab.create(&stateful_set("g", 4, &indexed(0, 4)));
    lab.ready_domain("nvlink-0", 4);
    std::thread::sleep(Duration::from_millis(fastrand::u64(..10_000)));
    lab.in_node(node, fault);
    let time = time_until(|| {
        lab.get("ComputeDomain", "nvlink-0").unwrap()["status"]["conditions"][3]["message"]
            .text()
            .contains(node)
    });
    lab.in_node(node, cure);
    time
}

pub fn run() {
    let rows: [(&str, &dyn Fn() -> Duration); 10] = [
        ("A new leader after a clean stop", &|| handover(true)),
        ("A new leader after the old one is lost", &|| handover(false)),
        ("A Pod runs after IMEX becomes ready, within its Prepare", &|| {
            start_after("imex", "state=INITIALIZING", "IMEX is not ready")
        }),
        ("The same after that Prepare has failed", &|| {
            start_after("imex", "state=INITIALIZING", "cannot prepare")
        }),
        ("A gated Pod runs after the fabric has registered", &|| {
            start_after("nvml", "state=2", "registering")
        }),
        ("The same after the fabric has become healthy", &|| start_after("nvml", "health=2", "unhealthy")),
        ("A frozen IMEX shows in a condition", &|| {
            detection("pkill -STOP -x nvidia-imex", "pkill -CONT -x nvidia-imex")
        }),
        ("A control tool that hangs shows in a condition", &|| {
            let settings = "/run/nvidia/driver/etc/standin/imex.conf";
            detection(&format!("echo hang_ctl=1 >{settings}"), &format!(": >{settings}"))
        }),
        ("A frozen daemon shows in a condition", &|| {
            detection("pkill -STOP -x cliquet-daemon", "pkill -CONT -x cliquet-daemon")
        }),
        ("A peer that is cut off shows in a condition", &|| {
            detection("ip route add blackhole 10.244.2.0/25", "ip route delete blackhole 10.244.2.0/25")
        }),
    ];
    heading("Until | Time");
    let wanted = std::env::var("ROWS").unwrap_or_default();
    for (name, measure) in rows.into_iter().filter(|(name, _)| name.contains(&wanted)) {
        let times = Sample::from_iter((0..RUNS).map(|_| measure().as_secs_f64()));
        println!("| {name} | {} |", times.show(1, " s"));
    }
}
