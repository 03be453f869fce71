//! `cliquet-allocator`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use cliquet_allocator::hooks::Hook;
use cliquet_allocator::run::metrics::Metrics;
use cliquet_allocator::run::usage::meter_route;
use cliquet_allocator::run::{Term, allocate};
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
    /// Also serve /metrics/namespaces there, to those who bear the token in this file
    #[arg(long, value_name = "FILE")]
    meter_token: Option<PathBuf>,
    /// Those of the webhook, for the Fleet
    #[arg(long, value_name = "NAMES")]
    schedulers: Option<String>,
    #[command(flatten)]
    hook: Hook,
    #[command(flatten)]
    settings: Settings,
}

/// Those on which the size of a gang and its domains rest. Others, such as a label's key, may name a customer.
fn public_flags() -> Vec<String> {
    let (command, given) = (Arguments::command(), Arguments::command().get_matches());
    let flags = command.get_arguments().filter_map(|argument| {
        let name = argument
            .get_long()
            .filter(|it| ["driver", "isolation", "gang", "workload-kinds", "schedulers"].contains(it))?;
        Some(format!("--{name}={}", given.get_raw(argument.get_id().as_str())?.next()?.display()))
    });
    flags.collect()
}

// One loop does the work, and each further thread costs memory in the C allocator.
#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let Arguments { identity, writes_per_second, probes, meter_token, hook, settings, .. } =
        Arguments::parse();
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
        let meter = meter_token.map(|file| meter_route(metrics.meter(), file)).unwrap_or_default();
        probes::serve(address, probes::routes(registry, || Ok(())).merge(meter))?;
    }
    let mut candidate =
        Candidate::new(Api::default_namespaced(client.clone()), "cliquet-allocator", &identity);
    let public_flags = public_flags();
    let lead = async {
        loop {
            let last_term_end = candidate.win().await;
            let term = Term {
                settings: settings.clone(),
                writes_per_second,
                public_flags: public_flags.clone(),
                last_term_end,
            };
            info!(identity, "leading");
            tokio::select! {
                biased;
                () = candidate.hold() => warn!("could not renew the Lease; standing by"),
                () = allocate(client.clone(), term, &metrics) => {}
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
