//! `kubectl-cliquet`

mod audit;
mod cluster;
mod completion;
mod doctor;
mod drain;
mod explain;
mod inject;
mod manifests;
mod output;
mod plan;
#[cfg(test)]
mod reference;
mod report;
mod status;
mod target;
mod verify;
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Multi-node NVLink for Pods, from one annotation.
///
/// Every command exits with 2 if it cannot do its work.
#[derive(Parser)]
#[command(version, bin_name = "kubectl cliquet")]
struct Arguments {
    #[command(flatten)]
    target: target::Target,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each rack's nodes, the free GPUs and the queue
    ///
    /// If a namespace is named, only its domains, its holdings and its part of the queue are told apart. A customer sees those three of its own namespace.
    Status(status::Options),
    /// Follow a Pod, a domain or a workload from admission to its peers, up to the first blocker
    ///
    /// It needs to read only that namespace. It exits with 1 unless every step is done.
    Explain(explain::Options),
    /// Say whether manifests would fit, where, and whom they would preempt; changes nothing
    ///
    /// It exits with 1 if a group would have to wait with no room in sight. A customer learns whether the racks are large enough and its quotas allow it.
    Plan(plan::Options),
    /// Wait until a domain is connected and all the Pods that it should have are there with their channel
    ///
    /// It exits with 1 at the timeout, and explains what is missing. For a workload that has ended it returns at once, with 1 if that has failed.
    Wait(wait::Options),
    /// Close a rack to new work, and move its segments to others by a deadline
    ///
    /// It does not wait. It exits with 1 if a segment could not move now, and the drain holds all the same.
    Drain(drain::Options),
    /// Check the cluster, its nodes and Cliquet itself, and say how to cure what is wrong
    ///
    /// It exits with 1 if a check fails, and with 2 if one could not be made.
    Doctor(doctor::Options),
    /// Start a small group on the free nodes of each rack, and check its channel, its IMEX and its connections
    ///
    /// Its Jobs run in Cliquet's namespace unless one is named, below every other priority. A full rack is skipped.
    /// It exits with 1 if a check fails, and with 2 if no rack could be tested.
    Verify(verify::Options),
    #[command(name = verify::channel::COMMAND, hide = true)]
    CheckChannel(verify::channel::Options),
    /// Print manifests with their channel claims and ComputeDomains added; needs no cluster
    ///
    /// When helm install or helm upgrade runs it, it asks that cluster whether it has Cliquet, and if so leaves the ComputeDomains to the allocator.
    Inject(inject::Options),
    /// List the workloads that would lose their channel, and the Pods that missed the webhook
    ///
    /// It looks at every namespace unless one is named. It exits with 1 if it finds any.
    Audit(audit::Options),
    /// Print a completion script for a shell, or the one that kubectl runs for a plugin
    ///
    /// Save the one for kubectl on the PATH, as an executable named kubectl_complete-cliquet.
    Completion(completion::Options),
    #[command(name = completion::REQUEST, hide = true, disable_help_flag = true)]
    Complete(completion::Request),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { target, command } = Arguments::parse();
    let outcome = match command {
        Command::Status(options) => status::run(&options, &target).await,
        Command::Explain(options) => explain::run(&options, &target).await,
        Command::Plan(options) => plan::run(&options, &target).await,
        Command::Wait(options) => wait::run(&options, &target).await,
        Command::Drain(options) => drain::run(&options, &target).await,
        Command::Doctor(options) => doctor::run(&options, &target).await,
        Command::Verify(options) => verify::run(&options, &target).await,
        Command::CheckChannel(options) => verify::channel::run(&options).await,
        Command::Inject(options) => inject::run(&options, target.namespace).await,
        Command::Audit(options) => audit::run(&options, &target).await,
        Command::Completion(options) => completion::run(&options, Arguments::command()),
        Command::Complete(request) => completion::answer(&request, Arguments::command()),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", output::harmless(&format!("{error:#}")));
        ExitCode::from(output::TROUBLE)
    })
}
