//! `cliquet-allocator`

use std::net::SocketAddr;

use anyhow::Result;
use clap::Parser;
use cliquet_allocator::hooks::Hook;
use cliquet_allocator::run::allocate;
use cliquet_allocator::run::metrics::Metrics;
use cliquet_planner::Settings;
use cliquet_service::cluster::lease::Candidate;
use cliquet_service::{cluster, probes, process, traces};
use kube::Api;
use tracing::{info, warn};

/// Makes a ComputeDomain for each NVLink domain index, and places each group whole in one clique.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// This replica's name in the election
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    identity: String,
    /// The most writes to make in a second
    #[arg(long, value_name = "COUNT", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    writes_per_second: u32,
    /// Where to serve /healthz, /readyz and /metrics over HTTP
    #[arg(long, value_name = "ADDR")]
    probes: Option<SocketAddr>,
    #[command(flatten)]
    hook: Hook,
    #[command(flatten)]
    settings: Settings,
}

// One loop does the work, and each further thread costs memory in the C allocator.
#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let Arguments { identity, writes_per_second, probes, hook, settings } = Arguments::parse();
    process::init_logs();
    traces::init("cliquet-allocator")?;
    let termination = process::termination()?;
    let client = cluster::connect().await?;
    if let Some(outcome) = hook.run(client.clone()).await {
        return outcome;
    }
    let mut registry = probes::Registry::default();
    let metrics = Metrics::register(&mut registry);
    if let Some(address) = probes {
        probes::serve(address, registry, || Ok(())).await?;
    }
    let mut candidate =
        Candidate::new(Api::default_namespaced(client.clone()), "cliquet-allocator", &identity);
    let lead = async {
        loop {
            candidate.win().await;
            info!(identity, "leading");
            tokio::select! {
                biased;
                () = candidate.hold() => warn!("could not renew the Lease; standing by"),
                () = allocate(client.clone(), settings.clone(), writes_per_second, &metrics) => {}
            }
            metrics.clear();
        }
    };
    tokio::select! {
        () = lead => {}
        signal = termination => info!(signal, "stopping"),
    }
    Ok(candidate.resign().await?)
}
