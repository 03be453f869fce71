//! The benchmarks that run Cliquet's binaries. They are one program, because each takes minutes to link.

mod figures;
mod functions;
mod hanging;
mod kueue;
mod moves;
mod node;
mod nvidia;
mod passing;
mod recovery;
mod scale;
mod startup;
mod webhook;

use std::process::{Child, Command};

use cliquet_simulation::build::Json;
use serde_json::{Value, json};

/// Ends its process when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// This program again, in another role.
fn helper(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env("BENCH", role);
    command
}

/// With the settings, mounts and probes of an inference server, which make a Pod about 5 KB.
fn realistic(mut pod: Value) -> Value {
    let setting =
        |number| json!({"name": format!("ENGINE_SETTING_{number}"), "value": "a-value-of-ordinary-length"});
    let mount = |number| json!({"name": format!("volume-{number}"), "mountPath": format!("/var/lib/engine/{number}")});
    let volume = |number| json!({"name": format!("volume-{number}"), "emptyDir": {"sizeLimit": "1Gi"}});
    let probe =
        json!({"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 10, "failureThreshold": 3});
    let container = &mut pod["spec"]["containers"][0];
    *container = container.take().with(json!({
        "env": Vec::from_iter((0..44).map(setting)),
        "volumeMounts": Vec::from_iter((0..6).map(mount)),
        "readinessProbe": probe,
        "livenessProbe": probe,
    }));
    let labels = json!({"app.kubernetes.io/name": "engine", "app.kubernetes.io/version": "1.2.3", "pod-template-hash": "7f9c6d5b4"});
    pod.with(json!({"metadata": {"labels": labels}, "spec": {"volumes": Vec::from_iter((0..6).map(volume))}}))
}

fn main() {
    match std::env::var("BENCH").unwrap_or_default().as_str() {
        "startup" => startup::run(),
        "hanging" => hanging::run(),
        "passing" => passing::run(),
        "node" => node::run(),
        "recovery" => recovery::run(),
        "moves" => moves::run(),
        "scale" => scale::run(),
        "functions" => functions::run(),
        "nvidia" => nvidia::run(),
        "kueue" => kueue::run(),
        "webhook" => webhook::run(),
        "fixed-reply" => webhook::serve_fixed_reply(),
        "allocator-without-lease" => scale::allocate_without_lease(),
        other => panic!("BENCH={other:?} is no benchmark; run ./dev bench"),
    }
}
