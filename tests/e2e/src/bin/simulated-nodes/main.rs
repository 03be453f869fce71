//! The kubelet of all simulated nodes. It starts no containers, but takes Pods through their whole life.
//!
//! It runs in a folder with one subfolder for each node that has a real plugin. The other nodes are light ones.

mod light;
mod pods;
mod real;
mod retry;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use cliquet_service::{cluster, process};
use cliquet_simulation::build::{Json, clique_id, node, rack_of};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use self::pods::Plugin;

#[tokio::main]
async fn main() -> Result<()> {
    process::init_logs();
    let list = std::fs::read_to_string(std::env::args().nth(1).context("usage: simulated-nodes NODE_LIST")?)?;
    let client = cluster::connect().await?;
    let light = Arc::new(light::Nodes::new(client.clone()));
    let names = list.lines().filter_map(|line| line.split(' ').next());
    let joins = stream::iter(names).map(async |name| {
        let is_real = Path::new(name).is_dir();
        // Sparing the allocator this write for thousands of nodes makes the lab start sooner.
        let labels = json!({"nvidia.com/gpu.clique": (!is_real).then(|| clique_id(rack_of(name)))});
        let object = serde_json::from_value(node(name).with(json!({"metadata": {"labels": labels}})))?;
        Api::<Node>::all(client.clone()).create(&PostParams::default(), &object).await?;
        let plugin = match is_real {
            true => Plugin::Real(real::Plugin::register(name).await?),
            false => light.add(name).await.map(|()| Plugin::Light(light.clone()))?,
        };
        anyhow::Ok((name.to_owned(), Arc::new(plugin)))
    });
    let plugins: HashMap<_, _> = joins.buffer_unordered(16).try_collect().await?;
    let tasks = tokio::task::LocalSet::new();
    tokio::join!(light.follow_ledgers(), tasks.run_until(pods::run(client, plugins)));
    Ok(())
}
