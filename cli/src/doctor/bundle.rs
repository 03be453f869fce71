//! What a bug report needs, in one JSON file. It reads no Secret, and no Pod but Cliquet's own.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use cliquet_api::resources::ComputeDomain;
use cliquet_service::cluster::call;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::LogParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::facts::{Facts, Read, all};
use crate::cluster::component;
use crate::report::Report;

const MAX_LOGS: usize = 60;
const LOG_LINES: i64 = 2000;
/// Keys whose values are secret, may be, or are only bulk.
const LEFT_OUT: [&str; 5] =
    ["sealedKey", "env", "kubectl.kubernetes.io/last-applied-configuration", "managedFields", "images"];

/// An existing file is left alone.
pub fn create(path: &Path) -> Result<File> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

pub async fn write(mut file: File, client: &Client, facts: &Facts, report: &Report) -> Result<()> {
    let (domains, events) =
        tokio::join!(all::<ComputeDomain>(client, ""), all::<Event>(client, "source=cliquet-allocator"));
    let mut bundle = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "kubernetes": facts.version,
        "report": report,
        "nodes": part(&facts.nodes),
        "fabricNodes": part(&facts.fabric),
        "deviceClasses": part(&facts.classes),
        "pods": part(&facts.pods),
        "leases": part(&facts.leases),
        "webhooks": part(&facts.webhooks),
        "cliques": part(&facts.cliques),
        "computeDomains": part(&domains),
        "events": part(&events),
        "logs": logs(client, facts, report).await,
    });
    redact(&mut bundle);
    file.write_all(format!("{bundle:#}\n").as_bytes()).context("cannot write the bundle")
}

fn part(read: &Read<impl Serialize>) -> Value {
    read.as_ref().map_or_else(|error| json!({"error": error.to_string()}), |found| json!(found))
}

/// The control plane's first, then those of the nodes that a check names.
async fn logs(client: &Client, facts: &Facts, report: &Report) -> Map<String, Value> {
    let named: BTreeSet<_> = report.checks.iter().flat_map(|check| &check.finding.nodes).collect();
    let mut pods: Vec<_> = facts.pods.iter().flatten().collect();
    pods.sort_by_key(|pod| {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        (["plugin", "daemon"].contains(&component(*pod)), node.is_none_or(|node| !named.contains(node)))
    });
    let has_restarted = |pod: &Pod| {
        pod.status.iter().flat_map(|it| &it.container_statuses).flatten().any(|it| it.restart_count > 0)
    };
    let runs = pods
        .into_iter()
        .take(MAX_LOGS)
        .flat_map(|pod| [Some((pod, false)), has_restarted(pod).then_some((pod, true))])
        .flatten();
    let logs = stream::iter(runs).map(async |(pod, previous)| {
        let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        let tail = LogParams { tail_lines: Some(LOG_LINES), previous, ..LogParams::default() };
        let log = call(api.logs(&pod.name_any(), &tail))
            .await
            .map(|log| Vec::from_iter(log.lines().map(str::to_owned)));
        (format!("{}{}", pod.name_any(), if previous { " (previous)" } else { "" }), part(&log))
    });
    logs.buffer_unordered(8).collect().await
}

fn redact(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|key, member| (redact(member), !LEFT_OUT.contains(&key.as_str())).1)
        }
        Value::Array(items) => items.iter_mut().for_each(redact),
        _ => {}
    }
}
