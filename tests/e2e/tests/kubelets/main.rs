//! Cliquet as installed by its chart, on 2 racks of 2 real kubelets.

mod admission;
mod diagnosis;
mod domains;
mod faults;
mod hand_written;
mod healing;
mod isolation;
mod migration;
mod monitoring;
mod platforms;
mod releases;
mod status;
mod tenants;

use std::collections::BTreeSet;
use std::time::Duration;

use cliquet_api::names::{POD_CLAIM, annotation};
use cliquet_e2e::*;
use cliquet_simulation::build::*;
use serde_json::{Value, json};

fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].text()
}

/// A Pod template that names a claim which exists.
fn sharing(claim: &str) -> Value {
    with_claim(0, json!({"name": "imex", "resourceClaimName": claim}))
}

/// Stops one of Cliquet's Deployments until [`start`] or the test's end.
fn stop(lab: &Lab, component: &'static str) {
    lab.defer(move |lab| start(lab, component));
    lab.in_system(&format!("scale deployment cliquet-{component} --replicas 0"));
    let is_it = |pod: &Value| pod.name().starts_with(&format!("cliquet-{component}"));
    lab.wait("it has stopped", || !lab.list_in("cliquet-system", "Pod").iter().any(is_it));
}

fn start(lab: &Lab, component: &str) {
    lab.in_system(&format!("scale deployment cliquet-{component} --replicas 2"));
    lab.in_system(&format!("rollout status deployment cliquet-{component} --timeout 2m"));
    if component == "webhook" {
        lab.wait("the webhook answers", || lab.try_create(&pod("probe", &indexed(0, 1)), true).is_ok());
    }
}

fn await_admissions(lab: &Lab) {
    let admits = || lab.try_create(&pod("probe", &indexed(0, 1)), true).is_ok();
    lab.wait("Pods are admitted steadily", || {
        (0..10).all(|_| (std::thread::sleep(Duration::from_millis(50)), admits()).1)
    });
}

/// Runs IMEX as a service of the host would, until the test ends.
fn start_hosts_imex(lab: &Lab, node: &'static str) {
    let config = "DAEMONIZE=0\\nIMEX_NODE_CONFIG_FILE=/tmp/nodes\\nIMEX_CMD_ENABLED=1\\n\
        IMEX_CMD_UNIX_DOMAIN_PATH=/run/nvidia/driver/etc/standin/imex.sock\\n";
    let start = "setsid -f /run/nvidia/driver/usr/bin/nvidia-imex -c /tmp/imex.cfg >/dev/null 2>&1";
    lab.in_node(node, &format!("echo {node} >/tmp/nodes; printf '{config}' >/tmp/imex.cfg; {start}"));
    lab.defer(move |lab| drop(lab.in_node(node, "pkill -f '^/run/nvidia/driver/usr/bin/nvidia-imex'; true")));
}
