//! `kubectl-cliquet`

mod audit;
mod cluster;
mod inject;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The exit code of a command that could not do its work. One that finds a fault exits with 1.
const TROUBLE: u8 = 2;

/// Multi-node NVLink for Pods, from one annotation.
#[derive(Parser)]
#[command(version, bin_name = "kubectl cliquet")]
struct Arguments {
    #[command(flatten)]
    target: cluster::Target,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print manifests with their channel claims and ComputeDomains added; needs no cluster
    Inject(inject::Options),
    /// List the workloads that would lose their channel, and the Pods that missed the webhook
    ///
    /// It looks at every namespace unless one is named. It exits with 1 if it finds any.
    Audit(audit::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { target, command } = Arguments::parse();
    let outcome = match command {
        Command::Inject(options) => inject::run(&options, target.namespace),
        Command::Audit(options) => audit::run(&options, &target).await,
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", output::harmless(&format!("{error:#}")));
        ExitCode::from(TROUBLE)
    })
}
