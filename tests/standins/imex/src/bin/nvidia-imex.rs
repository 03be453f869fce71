//! The stand-in for NVIDIA's IMEX daemon.

use std::fs::File;
use std::net::IpAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cliquet_standin_imex::config::{Config, delay, resolve, setting, standin_file};
use cliquet_standin_imex::mesh::Mesh;
use cliquet_standin_imex::wire::{Status, Stream, send};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};

const SIGNAL_WINDOW: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // The daemon reports IMEX's last line, which must be the reason and not part of a backtrace.
    run().await.inspect_err(|error| eprintln!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run() -> Result<()> {
    let config = Config::from_arguments(&std::env::args().collect::<Vec<_>>())?;
    ensure!(!config.daemonize, "DAEMONIZE must be 0: the stand-in runs only in the foreground");
    ensure!(setting("crash").is_none(), "told to crash");
    // The kernel driver takes one IMEX per node, whatever its ports or namespaces.
    let attachment = File::open(standin_file("imex.lock")?)?;
    attachment.try_lock().ok().context("NV_ERR_IN_USE: another IMEX is attached on this node")?;
    // Nodes that share a host have no such folders of their own.
    for path in ["/var/run/nvidia-imex/persist.dat", "/tmp/nvidia-imex.tmp"] {
        if setting("address").is_none() {
            File::create(path).with_context(|| format!("cannot write {path}"))?;
        }
    }

    // No handler is installed yet, so an early SIGUSR1 is fatal, as it may be to the real one.
    delay("start_delay_ms").await?;
    let mut reconnect = signal(SignalKind::user_defined1())?;
    let mut terminate = signal(SignalKind::terminate())?;

    let (id, address) = find_self(&config.nodes).await?;
    let mesh = Mesh::new(id, config.nodes, config.peer_port, config.tls);
    tokio::spawn(mesh.clone().accept(TcpListener::bind((address, config.peer_port)).await?));
    if let Some(command) = config.command {
        tokio::spawn(answer_commands(TcpListener::bind(command).await?, id, mesh.clone()));
        if let Some(path) = config.command_socket {
            let _ = std::fs::remove_file(&path);
            let (listener, mesh) = (UnixListener::bind(path)?, mesh.clone());
            tokio::spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    answer(stream, id, &mesh).await;
                }
            });
        }
    }
    eprintln!("started as node {id} at {address}");

    let mut dialing = mesh.dial_all();
    let mut last_reconnect: Option<Instant> = None;
    loop {
        tokio::select! {
            _ = reconnect.recv() => {
                if last_reconnect.is_some_and(|at| at.elapsed() < SIGNAL_WINDOW) {
                    eprintln!("dropped a repeated SIGUSR1");
                    continue;
                }
                eprintln!("reconnecting on SIGUSR1");
                last_reconnect = Some(Instant::now());
                dialing.shutdown().await;
                dialing = mesh.dial_all();
            }
            _ = terminate.recv() => if setting("ignore_sigterm").is_none() {
                eprintln!("shutting down");
                return Ok(());
            }
        }
    }
}

/// The line of the node list that resolves to an address of this node.
async fn find_self(nodes: &[String]) -> Result<(usize, IpAddr)> {
    let own: Option<IpAddr> = setting("address").map(|text| text.parse()).transpose()?;
    for (id, name) in nodes.iter().enumerate() {
        let Some(address) = resolve(name).await else { continue };
        if own.map_or_else(|| std::net::UdpSocket::bind((address, 0)).is_ok(), |own| own == address) {
            return Ok((id, address));
        }
    }
    bail!("no line of the node list resolves to a local address")
}

async fn answer_commands(listener: TcpListener, id: usize, mesh: Arc<Mesh>) {
    while let Ok((stream, _)) = listener.accept().await {
        answer(stream, id, &mesh).await;
    }
}

async fn answer(mut stream: impl Stream, id: usize, mesh: &Mesh) {
    let state = setting("state").unwrap_or_else(|| "READY".to_owned());
    // A control tool that has given up is no concern of the daemon's.
    let _ = send(&mut stream, &Status { id, state, connections: mesh.connections() }).await;
}
