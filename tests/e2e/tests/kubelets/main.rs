//! Cliquet as installed by its chart, on 2 racks of 2 real kubelets.

mod acceptance;
mod admission;
mod chart;
mod customers;
mod diagnosis;
mod domains;
mod driver;
mod faults;
mod gangs;
mod hand_written;
mod healing;
mod isolation;
mod manual;
mod migration;
mod monitoring;
mod platforms;
mod releases;
mod remedies;
mod status;
mod tenants;

use std::collections::BTreeSet;
use std::time::Duration;

use cliquet_api::names::{POD_CLAIM, annotation};
use cliquet_api::remedy::Remedy;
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
fn start_hosts_imex(lab: &Lab, node: &'static str, socket: &str) {
    let config = format!("DAEMONIZE=0\\nIMEX_CMD_ENABLED=1\\nIMEX_CMD_UNIX_DOMAIN_PATH={socket}\\n");
    let start = "setsid -f /run/nvidia/driver/usr/bin/nvidia-imex >/dev/null 2>&1";
    let files = format!("echo {node} >nodes_config.cfg; printf '{config}' >config.cfg");
    lab.in_node(node, &format!("mkdir -p /etc/nvidia-imex; cd /etc/nvidia-imex; {files}; {start}"));
    lab.defer(move |lab| drop(lab.in_node(node, "pkill -f '^/run/nvidia/driver/usr/bin/nvidia-imex'; true")));
}

/// What kubelet has heard of a node's channel. 1.34 copies that into a Pod's status only for other claims than ours.
fn channel_health(lab: &Lab, node: &str) -> String {
    let query = format!(r#"jq -r '.[].Devices["{node}/direct"].Health' /var/lib/kubelet/dra_health_state"#);
    lab.in_node(node, &query).trim().to_owned()
}
