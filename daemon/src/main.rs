//! `cliquet-daemon`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use cliquet_daemon::protocol::{Health, SOCKET, ask};
use cliquet_daemon::supervisor::Supervisor;
use cliquet_daemon::{Settings, server};
use cliquet_service::{files, probes, process};
use tracing::info;

/// Runs the host driver's nvidia-imex while this node serves an NVLink domain.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The socket between the plugin and the daemon
    #[arg(long, global = true, value_name = "FILE", default_value = SOCKET)]
    socket: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Run(Settings),
    /// Print a running daemon's state, and fail if it is silent, or IMEX has failed or cannot be asked
    Check,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { socket, command } = Arguments::parse();
    match command {
        Command::Run(settings) => run(&socket, settings).await,
        Command::Check => check(&socket).await,
    }
}

async fn run(socket: &Path, settings: Settings) -> Result<()> {
    process::init_logs();
    let (termination, listener) = (process::termination()?, files::listen(socket)?);
    let probes = settings.probes;
    let (supervisor, requests, reports) = Supervisor::new(settings)?;
    if let Some(address) = probes {
        let reports = reports.clone();
        let ready = move || match reports.borrow().health {
            Health::Failed(_) => Err("IMEX has failed; the node's FabricNode says why"),
            _ => Ok(()),
        };
        probes::serve(address, probes::routes(probes::Registry::default(), ready))?;
    }
    let listen = async {
        tokio::select! {
            () = server::serve(listener, requests, reports) => {}
            signal = termination => info!(signal, "stopping"),
        }
    };
    tokio::join!(supervisor.run(), listen);
    Ok(())
}

async fn check(socket: &Path) -> Result<()> {
    let report = ask(socket, Duration::from_secs(2)).await?;
    match (report.health, report.doubt) {
        (Health::Ready(_), Some(doubt)) => println!("Ready: its peers are unknown: {doubt}"),
        (_, Some(doubt)) => bail!("Unknown: {doubt}"),
        (Health::Idle(reason), _) => println!("Idle: {reason}"),
        (Health::Starting(reason), _) => println!("Starting: {reason}"),
        (Health::Ready(peers), _) => println!("Ready: connected to the slots {peers:?}"),
        (Health::Failed(reason), _) => bail!("{reason}"),
    }
    Ok(())
}
